"""Streams that control the chance of any false rejection (Tian and Ramdas 2021), with onlineFDR's defaults."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxfdr.core.spec import real
from jaxfdr.procedures.base import RATES
from jaxfdr.procedures.gamma import logarithmic_shares, power_shares
from jaxfdr.procedures.online import SharingStream, require_lam_below_tau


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
