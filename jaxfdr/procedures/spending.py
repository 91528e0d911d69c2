"""Streams whose level is one share of a budget, with the defaults of R's onlineFDR.

LOND controls the FDR. The other two control the chance of any false rejection (Tian and Ramdas 2021).
"""

import copy
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import real
from jaxfdr.procedures.base import RATES, Stream
from jaxfdr.procedures.gamma import Sharing, logarithmic_shares, power_shares
from jaxfdr.procedures.overlap import Overlapping


class SharingStream(Sharing, Overlapping):
    """A stream that takes `gamma`, `lag` and `finish`."""

    def require_length(self, n: int) -> None:
        super().require_length(n)
        self.require_shares(n)

    def for_length(self, n: int, precise: bool = False) -> Stream:
        return self if self.gamma is None else self._with(gamma=self.gamma.first(n))

    def _with(self, **fields: Any) -> Any:
        """A copy for an engine. `dataclasses.replace` would check a long gamma again."""
        rule = copy.copy(self)
        vars(rule).update(fields)
        return rule


def require_lam_below_tau(rule: Any) -> None:
    if not checks.is_traced((rule.lam, rule.tau)) and rule.lam >= rule.tau:
        raise InputError(f"{type(rule).__name__}'s lam ({rule.lam}) must be below tau ({rule.tau}).")


class RewardedByCount(SharingStream):
    """Test j may spend q γ_j (1 + rejections known so far)."""

    q: float = real(RATES, default=0.05)

    usual_shares: ClassVar = logarithmic_shares

    def opening(self) -> tuple[Array, Array, Array]:
        return jnp.ones(()), jnp.asarray(self.q, float), jnp.zeros(())

    def allowance(self, inner: Any) -> Array:
        test, earned, _ = inner
        return earned * self.share(test)

    def started(self, inner: Any, level: Array) -> Any:
        test, earned, spent = inner
        return test + 1, earned, spent + level

    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> Any:
        test, earned, spent = inner
        return test, earned + jnp.where(self.rejects(pvalue, level), self.q, 0), spent

    def unspent(self, inner: Any) -> Array:
        return inner[1] - inner[2]


class LOND(RewardedByCount):
    """Javanmard and Montanari's rule: test j has level q γ_j (1 + rejections known so far)."""

    def next_level(self, inner: Any) -> Array:
        return jnp.minimum(self.allowance(inner), 1)


class ADDISSpending(SharingStream):
    """The level is alpha (tau - lam) γ_j, where j - 1 earlier p-values lie between `lam` and `tau`."""

    alpha: float = real(RATES, default=0.05)
    lam: float = real(RATES, default=0.25, kw_only=True)
    tau: float = real("(0, 1]", default=0.5, kw_only=True)

    usual_shares: ClassVar = power_shares
    needs_falling_shares: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_lam_below_tau(self)

    def opening(self) -> tuple[Array, Array]:
        return jnp.ones(()), jnp.asarray(self.alpha, float)

    def next_level(self, inner: Any) -> Array:
        return self.alpha * (self.tau - self.lam) * self.share(inner[0])

    def started(self, inner: Any, level: Array) -> Any:
        j, wealth = inner
        return j + 1, wealth - level / (self.tau - self.lam)

    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> Any:
        j, wealth = inner
        free = (pvalue <= self.lam) | (pvalue > self.tau)
        return jnp.where(free, j - 1, j), wealth + jnp.where(free, level / (self.tau - self.lam), 0)

    def unspent(self, inner: Any) -> Array:
        return inner[1]


class OnlineFallback(SharingStream):
    """Test j has level alpha γ_j, and a rejected test hands its own level on to the next that starts."""

    alpha: float = real(RATES, default=0.05)

    usual_shares: ClassVar = logarithmic_shares

    def opening(self) -> tuple[Array, Array, Array]:
        return jnp.ones(()), jnp.zeros(()), jnp.asarray(self.alpha, float)

    def next_level(self, inner: Any) -> Array:
        test, handed_on, _ = inner
        return self.alpha * self.share(test) + handed_on

    def started(self, inner: Any, level: Array) -> Any:
        test, handed_on, wealth = inner
        return test + 1, jnp.zeros_like(handed_on), wealth - level

    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> Any:
        test, handed_on, wealth = inner
        freed = jnp.where(self.rejects(pvalue, level), level, 0)
        return test, handed_on + freed, wealth + freed

    def unspent(self, inner: Any) -> Array:
        return inner[2]
