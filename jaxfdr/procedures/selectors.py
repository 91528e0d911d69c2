"""The ways to turn a sequence of levels into rejections. None of them sorts."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.procedures.base import Scores, Thresholding


class CutoffRule(Thresholding):
    """Compares the k-th smallest of n p-values with `level(k, n)`, which must not fall as k grows."""

    @abstractmethod
    def level(self, k: Any, n: Any) -> Any:
        """The level at rank k, counted from 1. Both arguments are floats, or arrays of them.

        Define `rate` too if the levels are proportional to it: that gives adjusted p-values.
        """

    def _adjusted_alone(self, ascending: Any, n: Any) -> Any:
        """The rate at which each p-value meets its own level. Levels are proportional to the rate."""
        xp = ascending.__array_namespace__()
        ranks = xp.arange(1, len(ascending) + 1, dtype=ascending.dtype)
        return ascending * xp.asarray(self.rate(n) / self.level(ranks, n))

    def cutoff(self, scores: Scores, k: Array) -> Array:
        """The score that rank k must reach, and infinity at k = 0."""
        return jnp.where(k > 0, scores.cutoff(self.level(jnp.clip(k, 1, scores.n), scores.n)), jnp.inf)


class SingleStepRule(CutoffRule):
    """One level for every test: `level` ignores k."""

    def threshold(self, scores: Scores) -> Array:
        return self.cutoff(scores, jnp.ones_like(scores.most))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        return self._adjusted_alone(ascending, n)


class StepUpRule(CutoffRule):
    """Rejects up to the last rank that passes."""

    def threshold(self, scores: Scores) -> Array:
        return step_up(scores, lambda k: self.cutoff(scores, k))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        return least_from_here_on(self._adjusted_alone(ascending, n))


class StepDownRule(CutoffRule):
    """Rejects until the first rank that fails."""

    def threshold(self, scores: Scores) -> Array:
        # If c > k scores reach cutoff k + 1, every rank in (k, c] passes, as their cutoffs are no higher.
        def climb(k: Array) -> Array:
            return jnp.maximum(k, scores.count(self.cutoff(scores, k + 1)))

        return self.cutoff(scores, until_still(climb, jnp.zeros_like(scores.most)))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        alone = self._adjusted_alone(ascending, n)
        return np.maximum.accumulate(alone) if isinstance(alone, np.ndarray) else lax.cummax(alone)


def least_from_here_on(values: Any) -> Any:
    """The running minimum from the end, which passes over the NaNs that sort last."""
    if isinstance(values, np.ndarray):
        return np.fmin.accumulate(values[::-1])[::-1]
    return lax.cummin(jnp.where(jnp.isnan(values), jnp.inf, values), reverse=True)


def until_still(move: Callable[[Array], Array], start: Array) -> Array:
    """Repeats `move` until it changes no battery's value."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        moved = move(state[0])
        return moved, jnp.any(moved != state[0])

    return lax.while_loop(lambda state: state[1], step, (start, jnp.array(True)))[0]


def step_up(scores: Scores, cutoff: Callable[[Array], Array]) -> Array:
    """The cutoff of the last rank that passes."""
    if scores.few_ranks is None:
        # If only c < k scores reach cutoff k, no rank in (c, k] passes, as their cutoffs are no lower.
        return cutoff(until_still(lambda k: jnp.minimum(k, scores.count(cutoff(k))), scores.most))
    cutoffs = jax.vmap(cutoff)(scores.few_ranks)

    def try_rank(index: Array, threshold: Array) -> Array:
        return jnp.where(scores.count(cutoffs[index]) > index, cutoffs[index], threshold)

    none = jnp.full_like(scores.most, jnp.inf, cutoffs.dtype)
    return lax.fori_loop(0, scores.n.astype(int), try_rank, none)
