"""The ways to turn a sequence of levels into rejections. None of them sorts."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.procedures.base import Form, Thresholding
from jaxfdr.procedures.scores import Scores


class CutoffRule(Thresholding):
    """Compares the k-th smallest of n p-values with `level(k, n)`, which must not fall as k grows."""

    @abstractmethod
    def level(self, k: Any, n: Any) -> Any:
        """The level at rank k, counted from 1. Both arguments are floats, or arrays of them.

        Define `rate` too if the levels are proportional to it: that gives adjusted p-values.
        """

    def _adjusted_alone(self, ascending: Any, n: Any) -> Any:
        """The rate at which each p-value meets its own level. By default, levels are proportional to it."""
        xp = ascending.__array_namespace__()
        ranks = xp.arange(1, len(ascending) + 1, dtype=ascending.dtype)
        return ascending * xp.asarray(self.rate(n) / self.level(ranks, n))

    def _cutoff(self, scores: Scores, k: Array) -> Array:
        """The score that rank k must reach, and infinity at k = 0."""
        return jnp.where(k > 0, scores.cutoff(self.level(jnp.clip(k, 1, scores.n), scores.n)), jnp.inf)


class SingleStepRule(CutoffRule):
    """One level for every test: `level` ignores k."""

    form: ClassVar = Form.SINGLE_STEP

    def threshold(self, scores: Scores, tables: Any) -> Array:
        return self._cutoff(scores, jnp.ones_like(scores.most))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        return self._adjusted_alone(ascending, n)


class StepUpRule(CutoffRule):
    """Rejects the k smallest p-values, for the last k that passes its `level`. Subclass it to give that."""

    form: ClassVar = Form.STEP_UP

    def threshold(self, scores: Scores, tables: Any) -> Array:
        return scores.step_up(lambda k: self._cutoff(scores, k))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        return least_from_here_on(self._adjusted_alone(ascending, n))


class StepDownRule(CutoffRule):
    """Rejects from the smallest p-value up, until one fails its `level`. Subclass it to give that."""

    form: ClassVar = Form.STEP_DOWN

    def threshold(self, scores: Scores, tables: Any) -> Array:
        return scores.step_down(lambda k: self._cutoff(scores, k))

    def adjusted(self, ascending: Any, n: Any) -> Any:
        alone = self._adjusted_alone(ascending, n)
        return np.maximum.accumulate(alone) if isinstance(alone, np.ndarray) else lax.cummax(alone)


def least_from_here_on(values: Any) -> Any:
    """The running minimum from the end, which passes over the NaNs that sort last."""
    if isinstance(values, np.ndarray):
        return np.fmin.accumulate(values[::-1])[::-1]
    return lax.cummin(jnp.where(jnp.isnan(values), jnp.inf, values), reverse=True)
