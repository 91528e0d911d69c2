"""Procedures on e-values: numbers of at least 0 whose mean under the null is at most 1.

Unless the tests come with e-values, each gets the likelihood ratio of its z-score at the mean `alternative`.
That ratio rises as the p-value falls, so a bound on it is a level, and the engines treat these rules as
any others. It needs only a valid p-value, and so serves every null law.
"""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from scipy import special

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, real
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.elementary import exp2, log, log2_one_plus
from jaxfdr.procedures.base import RATES, Stream
from jaxfdr.procedures.batteries import BH
from jaxfdr.procedures.online import logarithmic_shares
from jaxfdr.procedures.selectors import StepUpRule

# Below 1, the z-score that a rejection needs can be too large for its p-value to be a float64.
_ALTERNATIVES = "[1, 30]"
_ROUNDING = 1e-12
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


def _shares(name: str, value: Any) -> np.ndarray:
    shares = checks.vector(name, value, "[0, inf)")
    if shares.sum() > 1 + _ROUNDING:
        raise InputError(f"{name} sums to {shares.sum():.13g}, but can sum to at most 1.")
    return shares


class ELOND(Stream):
    """Xu and Ramdas (2024): test j rejects if its e-value is at least 1 / (q γ_j (1 + rejections so far)).

    `gamma` lists the γ_j, which are 0 past its end; by default they are `LOND`'s. `alternative` is as in
    `EBH`, and None says that each p-value is already min(1, 1/e).
    """

    q: float = real(RATES, default=0.05)
    gamma: np.ndarray | None = checked(checks.optional, _shares, default=None, kw_only=True)
    alternative: float | None = checked(
        checks.optional, checks.real, _ALTERNATIVES, default=3.0, kw_only=True
    )

    def for_evalues(self) -> "ELOND":
        return dataclasses.replace(self, alternative=None)

    def for_length(self, n: int, precise: bool = False) -> "ELOND":
        if self.gamma is not None or n > _TABLED_SHARES:
            return self
        # A table is quicker than the formula, and one of a fixed length lets a sweep over n compile once.
        return dataclasses.replace(self, gamma=logarithmic_shares(np.arange(1.0, _TABLED_SHARES + 1)))

    def reciprocal_ratios(self, z: Array) -> Array | None:
        if self.alternative is None:
            return None
        return _reciprocal_ratio(z.astype(float), self.alternative, self.sides)

    def init(self) -> tuple[Array, Array]:
        return jnp.ones(()), jnp.asarray(self.q, float)

    def level(self, state: tuple[Array, Array]) -> Array:
        test, earned = state
        if self.gamma is None:
            share = logarithmic_shares(test)
        else:
            share = jnp.array(self.gamma, float).at[test.astype(int) - 1].get(mode="fill", fill_value=0)
        # Every e-value up to 1 has the p-value 1, so a level of 1 would reject even an e-value of 0.
        bound = jnp.minimum(earned * share, 1 - 1e-6)
        return bound if self.alternative is None else _pvalue_level(bound, self.alternative, self.sides)

    def update(self, state: tuple[Array, Array], level: Array, pvalue: Array) -> tuple[Array, Array]:
        test, earned = state
        return test + 1, earned + jnp.where(self.rejects(pvalue, level), self.q, 0)
