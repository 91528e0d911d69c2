"""BH with more to go on: an estimate of the share of nulls, or prior weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Keyword, checked, real
from jaxfdr.procedures.array_scores import ArrayScores
from jaxfdr.procedures.base import RATES, Battery, Form, Tests, Thresholding
from jaxfdr.procedures.batteries import BH
from jaxfdr.procedures.scores import Scores
from jaxfdr.procedures.selectors import least_from_here_on

FEWEST_FOR_PI0 = 20
SMOOTHER_LAMBDAS = np.arange(1, 20) / 20
# A p-value above lam times this is at least lam, up to rounding.
_JUST_BELOW = 1 - 1e-12


@functools.cache
def _smoother_weights() -> np.ndarray:
    """A smoothing spline with 3 degrees of freedom is linear in its data: these give its last value."""
    from scipy.optimize import brentq

    size = len(SMOOTHER_LAMBDAS)
    bends = np.diff(np.eye(size), 2, axis=0)
    overlap = (4 * np.eye(size - 2) + np.eye(size - 2, k=1) + np.eye(size - 2, k=-1)) / 6
    roughness = bends.T @ np.linalg.solve(overlap, bends)

    def hat(stiffness: float) -> np.ndarray:
        return np.linalg.inv(np.eye(size) + stiffness * roughness)

    return hat(brentq(lambda stiffness: hat(stiffness).trace() - 3, 1e-3, 1e6))[-1]


def _lambda(name: str, value: Any) -> float | Keyword:
    if isinstance(value, str):
        return Keyword(checks.choice("lam", value, ["smoother"]))
    return checks.real(name, value, RATES)


class Storey(Thresholding):
    """`BH` at q / π0, where π0 is the share of nulls, estimated from the p-values of at least `lam`.

    With `safe`, one is added to their count and no p-value above `lam` rejects, which keeps the FDR
    at most q (Storey, Taylor and Siegmund 2004). Without it, or with lam="smoother", it is as in R's qvalue.
    """

    q: float = real(RATES, default=0.05)
    lam: Any = checked(_lambda, default=0.5, kw_only=True)
    safe: bool = checked(checks.flag, default=True, kw_only=True, static=True)

    form: ClassVar = Form.ADAPTIVE

    @property
    def counted_level(self) -> Any:
        """The level above which `null_share` counts the p-values, or None if there are several."""
        return None if isinstance(self.lam, Keyword) else self.lam

    @property
    def highest_level(self) -> Any:
        return self.lam if self._guarded else 1

    @property
    def _guarded(self) -> bool:
        return self.safe and not isinstance(self.lam, Keyword)

    def null_share(self, count_above: Callable[[Any], Any], n: Any) -> Array:
        """π0. It is 1 where the data cannot support less: too few tests, or none that reach `lam`.

        Ties with `lam` count. That can only raise the estimate, so the guarantee of `safe` still holds.
        """
        if isinstance(self.lam, Keyword):
            counts = jnp.stack([count_above(lam * _JUST_BELOW) for lam in SMOOTHER_LAMBDAS])
            seen = counts[-1]
            share = jnp.tensordot(_smoother_weights() / (1 - SMOOTHER_LAMBDAS), counts, 1) / n
        else:
            seen = count_above(self.lam * _JUST_BELOW)
            share = (seen + self._guarded) / (n * (1 - self.lam))
        if self._guarded:  # the guarantee needs the estimate as it is, also above 1
            return jnp.where(n < FEWEST_FOR_PI0, 1, jnp.where(seen > 0, share, jnp.maximum(share, 1)))
        return jnp.where((seen > 0) & (share > 0) & (n >= FEWEST_FOR_PI0), jnp.minimum(share, 1), 1)

    def threshold(self, scores: Scores, tables: Any) -> Array:
        n = scores.n
        step = self.q / n / self.null_share(lambda lam: scores.count_above(jnp.asarray(lam)), n)
        return scores.step_up(
            lambda k: jnp.where(k > 0, scores.cutoff(jnp.minimum(k * step, self.highest_level)), jnp.inf)
        )

    def _share_among(self, pvalues: Any) -> Array:
        return self.null_share(lambda lam: (pvalues > lam).sum(), (pvalues == pvalues).sum())

    def rate(self, n: Any) -> Any:
        return self.q

    def adjusted(self, ascending: Any, n: Any) -> Any:
        xp = ascending.__array_namespace__()
        alone = ascending * xp.asarray(self._share_among(ascending) * n) / xp.arange(1, len(ascending) + 1)
        return least_from_here_on(xp.where(ascending > self.lam, 1, alone) if self._guarded else alone)

    def report(self, tests: Tests) -> dict[str, Array]:
        return {"pi0": self._share_among(tests.pvalues)}


class TwoStageBH(Thresholding):
    """Benjamini, Krieger and Yekutieli: `BH` at q / (1 + q), and again with the share not rejected as π0.

    Its adjusted values are statsmodels'. They hold for this q alone, since the first stage depends on it.
    Without `safe` it starts at q itself, as statsmodels' `fdr_tsbh` does, and has no proof of its FDR.
    """

    q: float = real(RATES, default=0.05)
    safe: bool = checked(checks.flag, default=True, kw_only=True, static=True)

    form: ClassVar = Form.TWO_STAGE

    def stage_rate(self, rejections: Any, n: Any) -> Any:
        """The rate of a stage after that many rejections. After all n, the second repeats the first."""
        return self.q / (1 + self.q * self.safe) * n / jnp.where(rejections < n, n - rejections, n)

    def threshold(self, scores: Scores, tables: Any) -> Array:
        def stage(rejections: Any) -> Array:
            step = self.stage_rate(rejections, scores.n) / scores.n
            return scores.step_up(
                lambda k: jnp.where(k > 0, scores.cutoff(jnp.minimum(k * step, 1)), jnp.inf)
            )

        return stage(scores.count(stage(0)))

    def rate(self, n: Any) -> Any:
        return self.q

    def adjusted(self, ascending: Any, n: Any) -> Any:
        first = BH(0.5).adjusted(ascending, n)
        rejections = (first <= self.stage_rate(0, n) * (1 + 1e-15)).sum()
        return first * first.__array_namespace__().asarray(self.q / self.stage_rate(rejections, n))


class WeightedBH(Battery):
    """`BH` on p / weight, with the weights scaled to average 1. Fix them before seeing the p-values."""

    q: float = real(RATES)
    weights: np.ndarray = checked(checks.vector, "[0, 1e100]")

    sees_signs: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not checks.is_traced(self.weights) and not self.weights.any():
            raise InputError("WeightedBH needs at least one positive weight.")

    def _require_length(self, n: int) -> None:
        if len(self.weights) != n:
            raise InputError(f"WeightedBH has {len(self.weights)} weights for {n} tests.")

    def without(self, missing: np.ndarray) -> "WeightedBH":
        self._require_length(len(missing))
        return dataclasses.replace(self, weights=self.weights[~missing])

    def _weighted(self, pvalues: Array) -> Array:
        self._require_length(len(pvalues))
        weights = jnp.array(self.weights, float)
        weights /= jnp.mean(weights, where=~jnp.isnan(pvalues))
        return jnp.where(weights > 0, pvalues / weights, pvalues + jnp.inf)

    def reject(self, tests: Tests) -> Array:
        scores = ArrayScores(-self._weighted(tests.pvalues), self.sides, of_pvalues=True)
        return scores.rejected_at(scores.threshold_of(BH(self.q)))

    def rate(self, n: Any) -> Any:
        return self.q

    def report(self, tests: Tests) -> dict[str, Array]:
        weighted = self._weighted(tests.pvalues)
        order = jnp.argsort(weighted)
        adjusted = BH(self.q).adjusted(weighted[order], jnp.sum(~jnp.isnan(weighted)))
        return {"adjusted": jnp.empty_like(weighted).at[order].set(adjusted)}
