"""The worst fixed means for alpha-investing.

0 is a local optimum for every mean, so a gradient never adds a spike. Discrete moves choose where the
spikes are, each scored at every position and height at once, and optax then tunes their heights.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxfdr.analytic.stream_means import risks_after_change, stream_risk, sweep
from jaxfdr.analytic.wealth_grid import WealthGrid

_FINALISTS = 3
_ROUNDS = 12
_SHIFTS_PER_ROUND = 12
_ASCENT_STEPS = 40
_WORTHWHILE = 1e-5


class Candidate(NamedTuple):
    """Means with their inflation."""

    value: float
    means: np.ndarray


def _best(*candidates: Candidate) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.value)


def inflation(grid: WealthGrid, means: Array) -> Array:
    """(1 + risk) / (1 + oracle risk)."""
    return (1 + stream_risk(grid, means)) / (1 + jnp.minimum(means**2, 1).sum())


_inflation = jax.jit(inflation)


@functools.partial(jax.jit, static_argnames="optimizer")
def _ascend(grid: WealthGrid, means: Array, optimizer: optax.GradientTransformation) -> Array:
    def step(_: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        means, state = carry
        updates, state = optimizer.update(-jax.grad(inflation, 1)(grid, means), state, means)
        return jnp.abs(means + updates), state

    return lax.fori_loop(0, _ASCENT_STEPS, step, (means, optimizer.init(means)))[0]


_ADAM = optax.adam(optax.cosine_decay_schedule(0.02, _ASCENT_STEPS), eps=1e-12)


class MeanSearch:
    """Local search from many starts."""

    def __init__(self, grid: WealthGrid, n: int, seed: int) -> None:
        self.grid, self.n, self.rng = grid, n, np.random.default_rng(seed)
        self.heights = np.linspace(0, float(grid.cutoff.max()) + 3, 128)
        self.oracle_costs = np.minimum(self.heights**2, 1)

    def run(self, report: Callable[[float], None]) -> Candidate:
        """The best means found. `report` is told each share of the work that is done."""
        supports, starts = list(self._starting_supports()), []
        for support in supports:
            starts.append(self._with_best_heights(support))
            report(0.3 / len(supports))
        finalists = []
        for start in sorted(starts, key=lambda start: -start.value)[:_FINALISTS]:
            finalists.append(self._climb(start))
            report(0.6 / _FINALISTS)
        winner = self._recount(_best(*finalists))
        return _best(winner, self._scored(_ascend(self.grid, winner.means, _ADAM)))

    def _scored(self, means: Array | np.ndarray) -> Candidate:
        return Candidate(float(_inflation(self.grid, means)), np.asarray(means))

    def _starting_supports(self) -> Iterator[np.ndarray]:
        for count in np.unique(np.geomspace(1, self.n, 12).round().astype(int)):
            yield np.arange(self.n - count, self.n)
            yield np.linspace(self.n - 1, 0, count, endpoint=False).astype(int)

    def _with_best_heights(self, support: np.ndarray) -> Candidate:
        free = np.isin(np.arange(self.n), support)
        means, prices = np.zeros(self.n), np.where(self.heights < 1, np.inf, 0)
        for _ in range(2):
            means = sweep(self.grid, means, free, self.heights, prices)
        return self._scored(means)

    def _climb(self, current: Candidate) -> Candidate:
        for _ in range(_ROUNDS):
            before = current.value
            for position in self.rng.permutation(np.flatnonzero(current.means))[:_SHIFTS_PER_ROUND]:
                current = _best(current, self._best_change(current.means, dropped=position))
            current = _best(current, self._best_change(current.means))
            # Dinkelbach: a gain in risk - inflation * oracle risk is a gain in the ratio.
            everywhere, prices = np.ones(self.n, bool), current.value * self.oracle_costs
            current = _best(
                current, self._scored(sweep(self.grid, current.means, everywhere, self.heights, prices))
            )
            if current.value < before * (1 + _WORTHWHILE):
                break
        return current

    def _best_change(self, means: np.ndarray, dropped: int | None = None) -> Candidate:
        """The best change of one mean, after setting the mean at `dropped` to 0."""
        means = means.copy()
        if dropped is not None:
            means[dropped] = 0
        costs = np.minimum(means**2, 1)
        oracle = (costs.sum() - costs)[:, None] + self.oracle_costs
        values = (1 + np.asarray(risks_after_change(self.grid, means, self.heights))) / (1 + oracle)
        position, height = np.unravel_index(values.argmax(), values.shape)
        means[position] = self.heights[height]
        return Candidate(values.max(), means)

    def _recount(self, current: Candidate) -> Candidate:
        """Tries more spikes, then fewer. That pays only if all the others make room, so they are respaced."""
        for direction in (1, -1):
            while True:
                support = np.flatnonzero(current.means)
                count = len(support) + direction * max(1, len(support) // 8)
                if not 1 <= count <= self.n or not len(support):
                    break
                ranks = np.arange(1, count + 1) * len(support) / count
                respaced = np.interp(ranks, np.arange(len(support) + 1), np.append(0, support))
                rival = self._climb(self._with_best_heights(respaced.round().astype(int)))
                if rival.value < current.value * (1 + _WORTHWHILE):
                    break
                current = rival
        return current
