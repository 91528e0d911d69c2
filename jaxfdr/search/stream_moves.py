"""Moves for alpha-investing that score every position and height at once, by forward and backward passes."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from jaxfdr.analytic.stream_means import risks_after_change, sweep
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.search.climb import Climber
from jaxfdr.search.objective import Objective
from jaxfdr.search.problem import LARGEST_MEAN, Candidate, Problem, oracle_risks

_SHIFTS_PER_ROUND = 8
_HEIGHTS = 128
_PAST_CUTOFF = 3
_PRICE_RANGE = 1e-3, 1e3
_BISECTIONS = 11


class StreamMoves:
    """For the risk, or for the inflation over the oracle."""

    def __init__(self, objective: Objective, problem: Problem, grid: WealthGrid) -> None:
        self.objective = objective
        self.problem = problem
        self.grid = grid
        within = problem.within
        tallest = min(np.asarray(grid.cutoff).max() + _PAST_CUTOFF, within.tallest(problem.n))
        self.heights = np.linspace(0, tallest, _HEIGHTS)
        if problem.signed:  # a one-sided test misses every negative mean, so no cutoff limits those
            lowest = -min(within.tallest(problem.n), LARGEST_MEAN)
            self.heights = np.append(self.heights, np.linspace(0, lowest, _HEIGHTS)[1:])
        self.costs = within.cost(abs(self.heights))

    def __call__(self, climber: Climber) -> Iterator[Iterable[Candidate]]:
        """Shifts a few of the spikes, makes a change that drops none, and then sweeps."""
        for dropped in [*climber.rng.permutation(climber.current.positions)[:_SHIFTS_PER_ROUND], None]:
            yield [self.best_change(climber.current, dropped)]
        yield self.sweeps(climber.current, climber.value)

    def best_change(self, current: Candidate, dropped: int | None) -> Candidate:
        """The best change of one mean, after setting the mean at `dropped` to 0."""
        compute = functools.partial(self._best_change, current, dropped)
        return Candidate.of_means(self.objective.recall("change", *current, dropped, compute=compute))

    def _best_change(self, current: Candidate, dropped: int | None) -> np.ndarray:
        means = current.means(self.problem.n)
        heights = self.heights
        if dropped is not None:
            if self.costs.any():  # a spike that moves must not use more of the ball
                heights = heights.clip(-abs(means[dropped]), abs(means[dropped]))
            means[dropped] = 0
        oracle = oracle_risks(means)
        oracles = (oracle.sum() - oracle)[:, None] + oracle_risks(heights)
        risks = np.asarray(risks_after_change(self.grid, means, heights))
        values = self.problem.metric.of({"loss": risks, "oracle_loss": oracles})
        position, height = np.unravel_index(values.argmax(), values.shape)
        means[position] = heights[height]
        return means

    def sweeps(self, current: Candidate, value: float) -> Iterator[Candidate]:
        """Every mean set afresh in turn. In a ball, bisection finds a price that just uses it up."""
        means = current.means(self.problem.n)
        # Dinkelbach: a gain in risk - inflation × oracle risk is a gain in the ratio.
        prices = value * oracle_risks(self.heights) * (self.problem.metric.denominator == "oracle_loss")
        swept = self._swept(means, prices)
        yield swept
        if self._fits(swept):
            return
        low, high = _PRICE_RANGE
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low * high)
            swept = self._swept(means, prices + middle * self.costs)
            yield swept
            low, high = (low, middle) if self._fits(swept) else (middle, high)

    def _swept(self, means: np.ndarray, prices: np.ndarray) -> Candidate:
        compute = functools.partial(sweep, self.grid, means, self.heights, prices)
        return Candidate.of_means(self.objective.recall("sweep", means, prices, compute=compute))

    def _fits(self, candidate: Candidate) -> bool:
        return np.array_equal(self.objective.space.projected(candidate).heights, candidate.heights)
