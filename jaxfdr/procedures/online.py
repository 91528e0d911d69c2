"""Streams that control the FDR by spreading each reward over the later tests, with onlineFDR's defaults."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, real
from jaxfdr.procedures import memory
from jaxfdr.procedures.base import RATES, Stream
from jaxfdr.procedures.gamma import Sharing, logarithmic_shares, power_shares
from jaxfdr.procedures.memory import LONG_MEMORY, SHORT_MEMORIES, Decaying, Listed, Memory, column, pushed
from jaxfdr.procedures.overlap import Overlapping

LONGEST_LISTED = 100_000


class SharingStream(Sharing, Overlapping):
    """A stream that takes `gamma`, `lag` and `finish`."""

    def require_length(self, n: int) -> None:
        super().require_length(n)
        self.require_shares(n)


def require_lam_below_tau(rule: Any) -> None:
    if not checks.is_traced((rule.lam, rule.tau)) and rule.lam >= rule.tau:
        raise InputError(f"{type(rule).__name__}'s lam ({rule.lam}) must be below tau ({rule.tau}).")


class LOND(SharingStream):
    """Javanmard and Montanari's rule: test j has level q γ_j (1 + rejections known so far)."""

    q: float = real(RATES, default=0.05)

    usual_shares: ClassVar = logarithmic_shares

    def opening(self) -> tuple[Array, Array, Array]:
        return jnp.ones(()), jnp.asarray(self.q, float), jnp.zeros(())

    def next_level(self, inner: Any) -> Array:
        test, earned, _ = inner
        return jnp.minimum(earned * self.share(test), 1)

    def started(self, inner: Any, level: Array) -> Any:
        test, earned, spent = inner
        return test + 1, earned, spent + level

    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> Any:
        test, earned, spent = inner
        return test, earned + jnp.where(self.rejects(pvalue, level), self.q, 0), spent

    def unspent(self, inner: Any) -> Array:
        return inner[1] - inner[2]


class _Rewards(NamedTuple):
    """A late result can show that a test was free, which makes the rewards from before it younger.

    So the `recent` rewards, which came after each of the latest tests started, are kept out of the `totals`,
    each with its age. The last of the `ages` is what the totals have still to age by.
    """

    totals: Array
    next_reward: Array
    wealth: Array
    recent: Any = None
    ages: Any = None


class _Design(NamedTuple):
    """A test is charged for, and ages the rewards, if above < p <= up_to: a range of that `width`."""

    first_share: float
    above: Any
    up_to: Any
    width: Any
    highest: Any


class _Spreading(SharingStream):
    """Starts with the reward `w0`. The first rejection earns q - w0, and each later one q."""

    q: float = real(RATES, default=0.05)
    w0: float | None = checked(checks.optional, checks.real, RATES, default=None, kw_only=True)
    _memory: Memory = eqx.field(default=LONG_MEMORY, kw_only=True, repr=False, static=True)

    broadcasts: ClassVar[bool] = True
    needs_falling_shares: ClassVar[bool] = True
    spreads_rewards: ClassVar[bool] = True
    has_free_tests: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.w0 is not None and not checks.is_traced((self.w0, self.q)) and self.w0 > self.q:
            raise InputError(f"{type(self).__name__}'s w0 ({self.w0}) cannot exceed q ({self.q}).")

    @abstractmethod
    def _design(self) -> _Design: ...

    def _is_smooth(self, n: int) -> bool:
        """Whether decaying totals give the user's shares for n tests."""
        return self.gamma.weights is not None and not self.gamma.ends_before(n)

    def _recall(self) -> Decaying | Listed:
        if self.gamma is None:
            return Decaying(memory.exponential_weights(type(self).usual_shares, self._memory), self._memory.rates)
        if self._memory.rates and self._is_smooth(self._memory.horizon):
            return Decaying(self.gamma.weights, memory.memory_for_table(len(self.gamma.table)).rates)
        return Listed(self.gamma, min(self._memory.horizon, len(self.gamma.table)))

    def require_length(self, n: int) -> None:
        super().require_length(n)
        if self.gamma is not None and not self._is_smooth(n) and min(n, len(self.gamma.table)) > LONGEST_LISTED:
            raise InputError(
                f"{type(self).__name__} can follow a gamma that does not fall smoothly for at most "
                f"{LONGEST_LISTED:,} tests, not {n:,}; use one such as a power of j, or end it sooner."
            )

    def for_length(self, n: int, precise: bool = False) -> Stream:
        if self.gamma is not None:
            length = len(self.gamma.table)
            listed = min(1 << (n - 1).bit_length() if precise else n, length)  # data come in many lengths
            sized = memory.memory_for_table(length) if self._is_smooth(n) else Memory(listed)
            return self._with(sized) if self._memory == LONG_MEMORY else self
        memories = [each for each in SHORT_MEMORIES if n <= each.horizon and not precise]
        return self._with(memories[0]) if memories else self

    def _with(self, memory: Memory) -> Any:
        rule = copy.copy(self)  # `replace` would check a long gamma again
        object.__setattr__(rule, "_memory", memory)
        return rule

    def undelayed(self) -> Overlapping:
        rule: Any = super().undelayed()
        return rule if self.gamma is None else rule._with(Memory(1))  # `widened` lengthens it

    def opening(self) -> _Rewards:
        recall = self._recall()
        w0 = jnp.asarray(self.q * self._design().first_share if self.w0 is None else self.w0, float)
        return _Rewards(recall.rewarded(jnp.zeros(recall.size), w0), self.q - w0, w0)

    def widened(self, inner: _Rewards, room: int, tests: int = 0) -> _Rewards:
        if self.gamma is not None and not self._memory.rates:
            missing = min(tests, len(self.gamma.table)) - len(inner.totals)
            inner = inner._replace(totals=jnp.pad(inner.totals, (0, max(missing, 0))))
        if not (room and self.has_free_tests):
            return inner
        recent, ages = (jnp.zeros(0), jnp.zeros(1, jnp.int32)) if inner.ages is None else inner[3:]
        more = 0, room - len(recent)
        return inner._replace(recent=jnp.pad(recent, more), ages=jnp.pad(ages, more, mode="edge"))

    def next_level(self, inner: _Rewards) -> Array:
        design = self._design()
        if inner.ages is None:
            due = self._recall().due(inner.totals)
        else:
            due = self._recall().due(inner.totals, inner.ages[-1])
            shares = self.share(jnp.arange(1, len(inner.ages) + 1))
            due += (inner.recent * shares.at[inner.ages[:-1]].get(mode="promise_in_bounds")).sum(0)
        # Past the last test, which a simulation's last tile runs over, a user's fitted shares can be negative.
        return jnp.minimum(design.width * (due if self.gamma is None else jnp.maximum(due, 0)), design.highest)

    def started(self, inner: _Rewards, level: Array) -> _Rewards:
        if inner.ages is None:
            return self._charged(inner, level, jnp.ones(jnp.shape(level), bool))
        recall, (totals, next_reward, wealth, recent, ages) = self._recall(), inner
        totals = recall.rewarded(recall.aged(totals, ages[-1] > ages[-2]), recent[-1])
        wealth -= level / self._design().width
        return _Rewards(totals, next_reward, wealth, pushed(0, recent), pushed(0, ages + 1))

    def finished(self, inner: _Rewards, since: Any, level: Array, pvalue: Array) -> _Rewards:
        rejected = self.rejects(pvalue, level)
        reward = jnp.where(rejected, inner.next_reward, 0)
        inner = inner._replace(
            next_reward=jnp.where(rejected, self.q, inner.next_reward), wealth=inner.wealth + reward
        )
        if inner.ages is None:
            return inner._replace(totals=self._recall().rewarded(inner.totals, reward))
        free, places = self._is_free(pvalue), column(jnp.arange(len(inner.ages)), inner.ages)
        return inner._replace(
            wealth=inner.wealth + jnp.where(free, level / self._design().width, 0),
            recent=inner.recent + jnp.where(places[:-1] == 0, reward[None], 0),
            ages=inner.ages - ((places > jnp.asarray(since)[None]) & free[None]).astype(jnp.int32),
        )

    def tested(self, inner: _Rewards, level: Array, pvalue: Array) -> _Rewards:
        if inner.ages is not None:
            return super().tested(inner, level, pvalue)
        return self.finished(self._charged(inner, level, ~self._is_free(pvalue)), 0, level, pvalue)

    def _is_free(self, pvalue: Array) -> Array:
        design = self._design()
        return (pvalue <= design.above) | (pvalue > design.up_to)

    def _charged(self, inner: _Rewards, level: Array, charged: Array) -> _Rewards:
        wealth = inner.wealth - jnp.where(charged, level / self._design().width, 0)
        return inner._replace(totals=self._recall().aged(inner.totals, charged), wealth=wealth)

    def unspent(self, inner: _Rewards) -> Array:
        return inner.wealth


class LORD(_Spreading):
    """LORD++ (Ramdas et al. 2017), with w0 = q / 10 by default."""

    usual_shares: ClassVar = logarithmic_shares
    has_free_tests: ClassVar[bool] = False

    def _design(self) -> _Design:
        return _Design(0.1, -1, 1, 1, 1)


class SAFFRON(_Spreading):
    """Ramdas et al. 2018: pays only for p-values above `lam`. By default w0 = q / 2."""

    lam: float = real(RATES, default=0.5, kw_only=True)

    usual_shares: ClassVar = power_shares

    def _design(self) -> _Design:
        return _Design(0.5, self.lam, 1, 1 - self.lam, self.lam)


class ADDIS(_Spreading):
    """Tian and Ramdas 2019: pays only for p-values between `lam` and `tau`. By default w0 = q / 2."""

    lam: float = real(RATES, default=0.25, kw_only=True)
    tau: float = real("(0, 1]", default=0.5, kw_only=True)

    usual_shares: ClassVar = power_shares

    def __check_init__(self) -> None:
        require_lam_below_tau(self)

    def _design(self) -> _Design:
        return _Design(0.5, self.lam, self.tau, self.tau - self.lam, self.lam)
