"""Alpha-investing: a stream that pays for each test from its wealth, and earns by rejecting."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Spec, checked, real
from jaxfdr.numerics.elementary import exp2, log2_one_plus
from jaxfdr.numerics.gaussian import SMALLEST_LEVEL
from jaxfdr.procedures.base import RATES, Form
from jaxfdr.procedures.memory import column
from jaxfdr.procedures.overlap import Overlapping


class SpendingRule(Spec):
    """How much of its wealth alpha-investing bets on the next test."""

    @abstractmethod
    def spend(self, wealth: Array) -> Array:
        """The bet, element by element."""


class Universal(SpendingRule):
    """Foster and Stine's universal rule: w - 1 / log2(1 + 2^(1/w))."""

    def spend(self, wealth: Array) -> Array:
        # As printed, the formula overflows and cancels for small w. This form does neither.
        u = 1 / jnp.asarray(wealth)
        small = exp2(-u)
        tail = log2_one_plus(small)
        return wealth * tail / (u + tail)


class Geometric(SpendingRule):
    """Bets the share `psi` of the wealth."""

    psi: float = real(RATES)

    def spend(self, wealth: Array) -> Array:
        return self.psi * wealth


class FreeForm(SpendingRule):
    """Bets about `shares[i]` of a wealth near `wealths[i]`, for `tune` to shape.

    The logit of the share is the mean of those logits, with Gaussian weights in log wealth whose
    standard deviation is 0.6 of the mean spacing. That is smooth, and constant far from the wealths.
    """

    wealths: np.ndarray = checked(checks.vector, "(0, 1e9]", default=tuple(2.0 ** np.arange(-5, 8)))
    shares: Any = eqx.field(default=0.001)

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = np.full(len(self.wealths), self.shares) if np.ndim(self.shares) == 0 else self.shares
        self.shares = checks.vector("FreeForm's shares", shares, RATES)
        rising = len(self.wealths) >= 2 and np.all(np.diff(self.wealths) > 0)
        if not rising or len(self.shares) != len(self.wealths):
            raise InputError("FreeForm needs two or more rising wealths, and a share for each.")

    def spend(self, wealth: Array) -> Array:
        knots = jnp.log(jnp.array(self.wealths, float))
        logits = logit(jnp.array(self.shares, float))
        width = 0.6 * (knots[-1] - knots[0]) / (len(knots) - 1)
        where = jnp.log(jnp.maximum(wealth, SMALLEST_LEVEL))[None]
        weights = jax.nn.softmax(-(((where - column(knots, where)) / width) ** 2) / 2, axis=0)
        return wealth * jax.nn.sigmoid((weights * column(logits, where)).sum(0))


class AlphaInvesting(Overlapping):
    """Wealth starts at `w0` (by default `omega`), falls by each level, and gains `omega` by a rejection."""

    rule: SpendingRule = checked(
        checks.instance, SpendingRule, "a spending rule such as Universal()", default=Universal()
    )
    w0: Any = checked(checks.optional, checks.real, "(0, 1e6]", default=None)
    omega: float = real("[0, 1]", default=0.05)

    @property
    def form(self) -> Form:  # type: ignore[override]
        return Form.STREAM if self.is_delayed else Form.WEALTH_CHAIN

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.w0 is None:
            if not checks.is_traced(self.omega) and self.omega == 0:
                raise InputError("AlphaInvesting needs w0 when omega is 0.")
            self.w0 = self.omega

    def opening(self) -> Array:
        return jnp.asarray(self.w0, float)

    def next_level(self, inner: Array) -> Array:
        # The floor marks a level that is positive but too small for a float.
        return jnp.maximum(jnp.minimum(self.rule.spend(inner), jnp.minimum(inner, 1)), SMALLEST_LEVEL)

    def started(self, inner: Array, level: Array) -> Array:
        return jnp.maximum(inner - level, 0)

    def finished(self, inner: Array, since: Any, level: Array, pvalue: Array) -> Array:
        return inner + jnp.where(self.rejects(pvalue, level), self.omega, 0)

    def unspent(self, inner: Array) -> Array:
        return inner


class AlphaInvesting2008(Overlapping):
    """Foster and Stine's first rule. A miss costs level / (1 - level); a rejection is free and earns `omega`.

    The level is W / (1 + k) for the k-th test since the last rejection, but no more than W can pay.
    """

    w0: float = real("(0, 1e6]", default=0.05)
    omega: float = real("[0, 1]", default=0.05)

    def opening(self) -> tuple[Array, Array]:
        return jnp.asarray(self.w0, float), jnp.ones(())

    def next_level(self, inner: tuple[Array, Array]) -> Array:
        wealth, k = inner
        return wealth / (1 + jnp.maximum(k, wealth))

    def started(self, inner: tuple[Array, Array], level: Array) -> tuple[Array, Array]:
        wealth, k = inner
        # This is wealth - level / (1 - level), in a form that is exactly 0 when all was staked.
        return wealth - wealth / jnp.maximum(1 + k - wealth, 1), k + 1

    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> tuple[Array, Array]:
        wealth, k = inner
        rejected = self.rejects(pvalue, level)
        return wealth + jnp.where(rejected, level / (1 - level) + self.omega, 0), jnp.where(rejected, 1, k)

    def tested(self, inner: Any, level: Array, pvalue: Array) -> tuple[Array, Array]:
        # A rejection that is known at once needs no refund, which saves a division and its rounding.
        rejected, (after_miss, k) = self.rejects(pvalue, level), self.started(inner, level)
        return jnp.where(rejected, inner[0] + self.omega, after_miss), jnp.where(rejected, 1, k)

    def unspent(self, inner: tuple[Array, Array]) -> Array:
        return inner[0]
