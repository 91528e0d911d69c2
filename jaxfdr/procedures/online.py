"""Streams that control the FDR by spreading each reward over the later tests, with onlineFDR's defaults."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, real
from jaxfdr.numerics.elementary import log
from jaxfdr.procedures.base import RATES, Stream


class Memory(NamedTuple):
    """Running totals that decay at these `rates` recall a reward for `horizon` tests."""

    horizon: int
    rates: tuple[float, ...]

    @staticmethod
    def short(horizon: int, size: int) -> "Memory":
        # The rates are geometric down to 1 / horizon. Slower ones differ little, so they are evenly spaced.
        slow = 1.5 / horizon
        rates = slow * np.sinh(np.linspace(0.2, np.arcsinh(10 / slow), size))
        return Memory(horizon, tuple(rates.tolist()))


#: Gives each share to a relative 3e-9. A saved `LiveStream` holds totals at these rates, so they must stay.
LONG_MEMORY = Memory(10**9, tuple(np.exp(np.arange(np.log(0.02 / 1e9), 2.5, 0.4)).tolist()))
#: For simulation. They give each share to 5e-8.
SHORT_MEMORIES = tuple(Memory.short(16_384 * 25**k, 31 + 8 * k) for k in range(3))


def logarithmic_shares(j: Any) -> Any:
    """The share of a reward that the j-th later test gets, under LOND and LORD."""
    xp = j.__array_namespace__()
    log_j = np.log(j) if xp is np else log(j)
    return 0.07720838 * xp.maximum(log_j, np.log(2)) * xp.exp(-xp.sqrt(log_j)) / j


def power_shares(j: Any) -> Any:
    """The same under SAFFRON and ADDIS."""
    return 0.4374901658 / j**1.6


@functools.cache
def exponential_form(shares: Callable[[Any], Any], memory: Memory) -> tuple[np.ndarray, np.ndarray]:
    """Weights c and losses d with shares(j) = Σ c (1 - d)^(j - 1), for j up to the horizon.

    A sum over all past rewards then needs a fixed number of running totals, however long the stream.
    """
    rates = np.array(memory.rates)
    lags = np.unique(np.geomspace(1, memory.horizon, 2000).round())
    basis = np.column_stack([np.exp(-np.outer(lags - 1, rates)), lags == 1]) / shares(lags)[:, None]
    scales = basis.max(0)
    weights = np.linalg.lstsq(basis / scales, np.ones(len(lags)), rcond=1e-11)[0] / scales
    return weights, np.append(-np.expm1(-rates), 1)


class LOND(Stream):
    """Javanmard and Montanari's rule: test j has level q γ_j (1 + rejections so far)."""

    q: float = real(RATES, default=0.05)

    def init(self) -> tuple[Array, Array, Array]:
        return jnp.ones(()), jnp.asarray(self.q, float), jnp.zeros(())

    def level(self, state: tuple[Array, Array, Array]) -> Array:
        test, earned, _ = state
        return jnp.minimum(earned * logarithmic_shares(test), 1)

    def update(self, state: tuple[Array, Array, Array], level: Array, pvalue: Array) -> Any:
        test, earned, spent = state
        return test + 1, earned + jnp.where(self.rejects(pvalue, level), self.q, 0), spent + level

    def wealth(self, state: tuple[Array, Array, Array]) -> Array:
        return state[1] - state[2]


class _Rewards(NamedTuple):
    totals: Array
    next_reward: Array
    wealth: Array


class _Design(NamedTuple):
    """A test is charged for, and moves the clock, if above < p <= up_to: a range of that `width`."""

    shares: Callable[[Any], Any]
    first_share: float
    above: Any
    up_to: Any
    width: Any
    highest: Any


class _Spreading(Stream):
    """Starts with the reward `w0`. The first rejection earns q - w0, and each later one q."""

    q: float = real(RATES, default=0.05)
    w0: float | None = checked(checks.optional, checks.real, RATES, default=None, kw_only=True)
    _memory: Memory = eqx.field(default=LONG_MEMORY, kw_only=True, repr=False, static=True)

    broadcasts: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.w0 is not None and not checks.is_traced(self) and self.w0 > self.q:
            raise InputError(f"{type(self).__name__}'s w0 ({self.w0}) cannot exceed q ({self.q}).")

    @abstractmethod
    def _design(self) -> _Design: ...

    def _form(self) -> Array:
        return jnp.array(np.stack(exponential_form(self._design().shares, self._memory)), float)

    def for_length(self, n: int) -> Stream:
        memories = [each for each in SHORT_MEMORIES if n <= each.horizon]
        return dataclasses.replace(self, _memory=memories[0]) if memories else self

    def init(self) -> _Rewards:
        design = self._design()
        w0 = jnp.asarray(self.q * design.first_share if self.w0 is None else self.w0, float)
        return _Rewards(w0 * jnp.ones_like(self._form()[0]), self.q - w0, w0)

    def level(self, state: _Rewards) -> Array:
        design = self._design()
        due = jnp.dot(self._form()[0], state.totals, precision="highest")
        return jnp.minimum(design.width * due, design.highest)

    def update(self, state: _Rewards, level: Array, pvalue: Array) -> _Rewards:
        design = self._design()
        rejected = self.rejects(pvalue, level)
        losses = self._form()[1].reshape(-1, *[1] * jnp.ndim(pvalue))
        charged = (pvalue > design.above) & (pvalue <= design.up_to)
        reward = jnp.where(rejected, state.next_reward, 0)
        return _Rewards(
            state.totals - jnp.where(charged, losses, 0) * state.totals + reward[None],
            jnp.where(rejected, self.q, state.next_reward),
            state.wealth + reward - jnp.where(charged, level / design.width, 0),
        )

    def wealth(self, state: _Rewards) -> Array:
        return state.wealth


class LORD(_Spreading):
    """LORD++ (Ramdas et al. 2017), with w0 = q / 10 by default."""

    def _design(self) -> _Design:
        return _Design(logarithmic_shares, 0.1, -1, 1, 1, 1)


class SAFFRON(_Spreading):
    """Ramdas et al. 2018: pays only for p-values above `lam`. By default w0 = q / 2."""

    lam: float = real(RATES, default=0.5, kw_only=True)

    def _design(self) -> _Design:
        return _Design(power_shares, 0.5, self.lam, 1, 1 - self.lam, self.lam)


class ADDIS(_Spreading):
    """Tian and Ramdas 2019: pays only for p-values between `lam` and `tau`. By default w0 = q / 2."""

    lam: float = real(RATES, default=0.25, kw_only=True)
    tau: float = real("(0, 1]", default=0.5, kw_only=True)

    def __check_init__(self) -> None:
        if not checks.is_traced(self) and self.lam >= self.tau:
            raise InputError(f"ADDIS's lam ({self.lam}) must be below tau ({self.tau}).")

    def _design(self) -> _Design:
        return _Design(power_shares, 0.5, self.lam, self.tau, self.tau - self.lam, self.lam)
