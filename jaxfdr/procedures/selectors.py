"""The ways to turn a sequence of levels into rejections. None of them sorts."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.procedures.base import Scores, Thresholding


class CutoffRule(Thresholding):
    """Compares the k-th smallest of n p-values with `level(k, n)`, which must not fall as k grows."""

    @abstractmethod
    def level(self, k: Any, n: Any) -> Any:
        """The level at rank k, counted from 1. Both arguments are floats."""

    def cutoff(self, scores: Scores, k: Array) -> Array:
        """The score that rank k must reach, and infinity at k = 0."""
        return jnp.where(k > 0, scores.cutoff(self.level(jnp.clip(k, 1, scores.n), scores.n)), jnp.inf)


class SingleStepRule(CutoffRule):
    """One level for every test: `level` ignores k."""

    def threshold(self, scores: Scores) -> Array:
        return self.cutoff(scores, jnp.ones_like(scores.most))


class StepUpRule(CutoffRule):
    """Rejects up to the last rank that passes."""

    def threshold(self, scores: Scores) -> Array:
        # If only c < k scores reach cutoff k, no rank in (c, k] passes, as their cutoffs are no lower.
        def descend(state: tuple[Array, Array]) -> tuple[Array, Array]:
            k, _ = state
            reached = scores.count(self.cutoff(scores, k))
            return jnp.minimum(k, reached), jnp.any(reached < k)

        k, _ = lax.while_loop(lambda state: state[1], descend, (scores.most, jnp.array(True)))
        return self.cutoff(scores, k)
