"""Procedures on e-values: numbers of at least 0 whose mean under the null is at most 1.

Unless the tests come with e-values, each gets the likelihood ratio of its z-score at the mean `alternative`.
That ratio rises as the p-value falls, so a bound on it is a level, and the engines treat these rules as
any others. It needs only a valid p-value, and so serves every null law.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from scipy import special

from jaxfdr.core import checks
from jaxfdr.core.spec import checked, real
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.elementary import exp2, log, log2_one_plus
from jaxfdr.procedures.base import RATES, Stream
from jaxfdr.procedures.batteries import BH
from jaxfdr.procedures.gamma import Gamma, logarithmic_shares
from jaxfdr.procedures.selectors import StepUpRule
from jaxfdr.procedures.spending import RewardedByCount

# Below 1, the z-score that a rejection needs can be too large for its p-value to be a float64.
_ALTERNATIVES = "[1, 30]"
_TABLED_SHARES = 1 << 14


def _reciprocal_ratio(z: Any, alternative: Any, sides: int) -> Any:
    """min(1, 1/e) for e = exp(a z - a²/2), which two sides average over both signs of a. In NumPy or JAX."""
    xp, score = z.__array_namespace__(), abs(z) if sides == 2 else z
    one_sided = xp.exp(xp.minimum(alternative * (alternative / 2 - score), 0))
    return one_sided if sides == 1 else xp.minimum(2 * one_sided / (1 + xp.exp(-2 * alternative * score)), 1)


def _pvalue_level(bound: Any, alternative: Any, sides: int) -> Array:
    """The p-value at which `_reciprocal_ratio` is `bound`, which is below 1."""
    bound = jnp.asarray(bound, float)
    x = alternative * alternative / 2 - log(jnp.maximum(bound, gaussian.SMALLEST_LEVEL))
    if sides == 2:  # arccosh(exp(x))
        x += math.log(2) * log2_one_plus(jnp.sqrt(1 - exp2(x * (-2 / math.log(2)))))
    return jnp.where(bound > 0, sides * gaussian.precise_tail(x / alternative), 0)


class EBH(StepUpRule):
    """Wang and Ramdas (2022): rejects up to the last k whose k-th largest e-value is at least n / (q k).

    `alternative` is the mean of z at which the likelihood ratio is taken, for tests without e-values.
    """

    q: float = real(RATES, default=0.05)
    alternative: float = real(_ALTERNATIVES, default=3.0, kw_only=True)

    def rate(self, n: Any) -> Any:
        return self.q

    def level(self, k: Any, n: Any) -> Any:
        return _pvalue_level(k * (self.q / n), self.alternative, self.sides)

    def _adjusted_alone(self, ascending: Any, n: Any) -> Any:
        xp = ascending.__array_namespace__()
        z = -(special.ndtri if xp is np else ndtri)(ascending / self.sides)
        return _reciprocal_ratio(z, self.alternative, self.sides) * (n / xp.arange(1, len(ascending) + 1))

    def for_evalues(self) -> BH:
        return BH(self.q, sides=self.sides)


class ELOND(RewardedByCount):
    """Xu and Ramdas (2024): test j rejects if its e-value is at least 1 / (q γ_j (1 + rejections so far)).

    `gamma`, `lag` and `finish` are as for `LOND`. `alternative` is as in `EBH`, and None says that each
    p-value is already min(1, 1/e).
    """

    alternative: float | None = checked(
        checks.optional, checks.real, _ALTERNATIVES, default=3.0, kw_only=True
    )

    def for_evalues(self) -> "ELOND":
        return self._with(alternative=None)

    def for_length(self, n: int, precise: bool = False) -> Stream:
        if self.gamma is not None or n > _TABLED_SHARES:
            return super().for_length(n, precise)
        # A table is quicker than the formula, and one of a fixed length lets a sweep over n compile once.
        return self._with(gamma=Gamma(logarithmic_shares(np.arange(1.0, _TABLED_SHARES + 1))))

    def reciprocal_ratios(self, z: Array) -> Array | None:
        if self.alternative is None:
            return None
        return _reciprocal_ratio(z.astype(float), self.alternative, self.sides)

    def next_level(self, inner: Any) -> Array:
        # Every e-value up to 1 has the p-value 1, so a level of 1 would reject even an e-value of 0.
        bound = jnp.minimum(self.allowance(inner), 1 - 1e-6)
        return bound if self.alternative is None else _pvalue_level(bound, self.alternative, self.sides)

    def unspent(self, inner: Any) -> Array:
        """Its levels are no shares of a wealth."""
        return jnp.full_like(inner[1], jnp.nan)
