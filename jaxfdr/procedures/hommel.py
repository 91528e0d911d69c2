"""Hommel's procedure: closed testing with Simes' test."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxfdr.core.spec import real
from jaxfdr.numerics.minorant import Minorant
from jaxfdr.procedures.base import RATES, Form, Thresholding
from jaxfdr.procedures.scores import Scores


class Hommel(Thresholding):
    """Rejects each p <= alpha / h, where h is the size of the largest set that Simes' test does not reject.

    That set holds the h largest p-values. With h = 0, all reject (Hommel 1988).
    """

    alpha: float = real(RATES, default=0.05)

    form: ClassVar = Form.WITHIN_STEP_UP

    def rate(self, n: Any) -> Any:
        return self.alpha

    def level(self, k: Any, n: Any) -> Any:
        """The level of Simes' test for the k-th smallest of n p-values."""
        return k * (self.alpha / n)

    def threshold(self, scores: Scores, tables: Any) -> Array:
        """Bisects for n - h: how many of the smallest p-values must be dropped for Simes' test to accept."""

        def cutoff(k: Any, dropped: Array) -> Array:
            return scores.cutoff(self.level(k, jnp.maximum(scores.n - dropped, 1)))

        def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            fewest, most, last = state
            dropped = jnp.where(fewest > 0, jnp.floor((fewest + most) / 2), 0)

            def step_up(k: Array) -> Array:
                threshold = jnp.where(k > dropped, cutoff(jnp.maximum(k - dropped, 1), dropped), jnp.inf)
                return jnp.minimum(k, scores.count(threshold))

            # Levels fall as more are dropped, so no rank passes beyond the last that did before.
            passing = scores.until_still(step_up, jnp.where(fewest < most, last, 0))
            rejects = passing > 0
            fewest = jnp.where(rejects, dropped + 1, fewest)
            most = jnp.where(rejects, jnp.minimum(most, passing), dropped)
            # h itself is not needed once both its bounds reject the same tests.
            is_settled = scores.count(cutoff(1, fewest)) == scores.count(cutoff(1, most))
            return fewest, jnp.where(is_settled, fewest, most), jnp.where(rejects, passing, last)

        start = jnp.zeros_like(scores.most), scores.most, scores.most
        threshold = cutoff(1, scores.repeat(lambda state: jnp.any(state[0] < state[1]), narrow, start)[0])
        scores.count(threshold)  # the counts path reads the decisions off the last count
        return threshold

    def adjusted(self, ascending: Any, n: Any) -> Any:
        """By the method of Meijer, Krebs and Goeman (2019), which finds every value of h on one hull."""
        xp = ascending.__array_namespace__()
        simes = _simes_pvalues(Minorant.of(ascending), n)
        # h falls by one as alpha reaches each of those. A test rejects at the first alpha >= h p.
        left = n - 1 - xp.arange(len(ascending))
        bounds = xp.where(left > 0, simes / xp.maximum(left, 1), xp.inf)
        pvalues = xp.where(xp.isnan(ascending), 1, ascending)
        dropped = xp.searchsorted(bounds, pvalues, side="right")
        return xp.minimum((n - dropped) * pvalues, simes[dropped])


def _simes_pvalues(hull: Minorant, n: Any) -> Any:
    """Simes' p-value without the d smallest, for each d: n - d times the slope of the tangent from (d, 0)."""
    xp = hull.heights.__array_namespace__()
    dropped = xp.arange(len(hull.left))
    # The tangent touches where the first edge begins whose line meets the axis beyond d.
    rises = hull.rises
    crossings = hull.left - hull.runs * (hull.heights[hull.left] / xp.where(rises > 0, rises, 1))
    crossings = xp.where(dropped < n, xp.where(rises > 0, crossings, dropped), xp.inf)
    touched = xp.searchsorted(crossings, dropped.astype(crossings.dtype), side="right")
    return hull.heights[touched] * ((n - dropped) / xp.maximum(touched - dropped, 1))
