"""Moves for alpha-investing that score every position and height at once, by forward and backward passes."""

import functools
from collections.abc import Iterator

import numpy as np

from jaxfdr.analytic.stream_means import risks_after_change, sweep
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.search.judge import Judge
from jaxfdr.search.problem import Candidate

_SHIFTS_PER_ROUND = 8
_HEIGHTS = 128


class StreamMoves:
    """For the risk, or for the inflation over the oracle."""

    def __init__(self, judge: Judge, grid: WealthGrid) -> None:
        self.recall, self.grid = judge.recall, grid
        self.problem = problem = judge.problem
        self.heights = np.linspace(
            0, min(float(grid.cutoff.max()) + 3, problem.within.tallest(problem.n)), _HEIGHTS
        )
        self.constrained = problem.within.cost(self.heights).any()

    def positions_to_shift(self, current: Candidate, rng: np.random.Generator) -> list[int | None]:
        """A few of the spikes, and None for a change that drops none."""
        assert current.positions is not None
        return [*rng.permutation(current.positions)[:_SHIFTS_PER_ROUND], None]

    def best_change(self, current: Candidate, dropped: int | None) -> Candidate:
        """The best change of one mean, after setting the mean at `dropped` to 0."""
        compute = functools.partial(self._best_change, current, dropped)
        return Candidate.of_means(self.recall("change", *current, dropped, compute=compute))

    def _best_change(self, current: Candidate, dropped: int | None) -> np.ndarray:
        means, heights = current.means(self.problem.n), self.heights
        if dropped is not None:
            heights = heights.clip(max=means[dropped]) if self.constrained else heights
            means[dropped] = 0
        values = np.asarray(risks_after_change(self.grid, means, heights))
        if self.problem.objective == "inflation":
            costs = np.minimum(means**2, 1)
            values = (1 + values) / (1 + (costs.sum() - costs)[:, None] + np.minimum(heights**2, 1))
        position, height = np.unravel_index(values.argmax(), values.shape)
        means[position] = heights[height]
        return means

    def sweeps(self, current: Candidate, value: float) -> Iterator[Candidate]:
        """Every mean set afresh in turn. In a ball, bisection finds a price that just uses it up."""
        problem, means = self.problem, current.means(self.problem.n)
        # Dinkelbach: a gain in risk - inflation × oracle risk is a gain in the ratio.
        prices = value * np.minimum(self.heights**2, 1) * (problem.objective == "inflation")
        low, high = 1e-3, 1e3
        for attempt in range(12):
            extra = np.sqrt(low * high) * (attempt > 0) * problem.within.cost(self.heights)
            compute = functools.partial(sweep, self.grid, means, self.heights, prices + extra)
            swept = Candidate.of_means(self.recall("sweep", means, prices + extra, compute=compute))
            yield swept
            fits = np.array_equal(problem.feasible(swept).heights, swept.heights)
            if attempt:
                low, high = (low, np.sqrt(low * high)) if fits else (np.sqrt(low * high), high)
            elif fits:
                return
