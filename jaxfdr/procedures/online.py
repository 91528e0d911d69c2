"""Streams that control the FDR by spreading each reward over the later tests, with onlineFDR's defaults."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, real
from jaxfdr.procedures.base import RATES, Stream
from jaxfdr.procedures.gamma import logarithmic_shares, power_shares
from jaxfdr.procedures.memory import (
    LONG_MEMORY,
    SHORT_MEMORIES,
    Decaying,
    Listed,
    Memory,
    column,
    exponential_weights,
    pushed,
)
from jaxfdr.procedures.overlap import Overlapping
from jaxfdr.procedures.spending import LOND as LOND  # the release's pickles look for it here
from jaxfdr.procedures.spending import SharingStream, require_lam_below_tau

LONGEST_LISTED = 100_000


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

    def _recall(self) -> Decaying | Listed:
        if self.gamma is None:
            return Decaying(exponential_weights(type(self).usual_shares, self._memory), self._memory.rates)
        memory = self.gamma.memory(LONG_MEMORY.horizon) if self._memory == LONG_MEMORY else self._memory
        return (
            Decaying(self.gamma.weights, memory.rates) if memory.rates else Listed(self.gamma, memory.horizon)
        )

    def require_length(self, n: int) -> None:
        super().require_length(n)
        if (
            self.gamma is not None
            and not (memory := self.gamma.memory(n)).rates
            and min(n, memory.horizon) > LONGEST_LISTED
        ):
            raise InputError(
                f"{type(self).__name__} can follow a gamma that does not fall smoothly for at most "
                f"{LONGEST_LISTED:,} tests, not {n:,}; use one such as a power of j, or end it sooner."
            )

    def for_length(self, n: int, precise: bool = False) -> Stream:
        if self._memory != LONG_MEMORY:
            return self
        if self.gamma is not None:
            return self._with(_memory=self.gamma.memory(n), gamma=self.gamma.first(n))
        memories = [each for each in SHORT_MEMORIES if n <= each.horizon and not precise]
        return self._with(_memory=memories[0]) if memories else self

    def undelayed(self) -> Overlapping:
        rule: Any = super().undelayed()
        return rule if self.gamma is None else rule._with(_memory=Memory(1))  # `widened` lengthens it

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
        due = self._recall().due(inner.totals) if inner.ages is None else self._due_with_recent(inner)
        # A simulation's last tile runs past the last test, where a user's fitted shares can be negative.
        return jnp.minimum(
            design.width * (due if self.gamma is None else jnp.maximum(due, 0)), design.highest
        )

    def _due_with_recent(self, inner: _Rewards) -> Array:
        recall, ages = self._recall(), inner.ages
        shares = self.share(jnp.arange(1, len(ages)))
        if self.is_delayed and not self.counts_rows:
            # Under a constant lag all but the oldest test are unknown, so all streams share their ages.
            unknown = jnp.ravel(ages[-2])[0]
            if_free, if_charged = (recall.due(inner.totals, unknown + k) for k in (0, 1))
            older = jnp.where(ages[-1] > ages[-2], if_charged, if_free)
            return older + jnp.dot(shares, inner.recent, precision="highest")
        recent = inner.recent * shares.at[ages[:-1]].get(mode="promise_in_bounds")
        return recall.due(inner.totals, ages[-1]) + recent.sum(0)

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
            ages=inner.ages
            - ((places > jnp.broadcast_to(since, free.shape)[None]) & free[None]).astype(jnp.int32),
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
    """LORD++ (Ramdas et al. 2017), a stream that keeps the FDR of independent tests at most q.

    It starts with the wealth `w0`, by default q / 10, and spreads what a rejection earns over later tests.
    """

    usual_shares: ClassVar = logarithmic_shares
    has_free_tests: ClassVar[bool] = False

    def _design(self) -> _Design:
        return _Design(0.1, -1, 1, 1, 1)


class SAFFRON(_Spreading):
    """A stream like `LORD` that pays only for p-values above `lam` (Ramdas et al. 2018).

    It gains power when many tests are signals. The first wealth `w0` is q / 2 by default.
    """

    lam: float = real(RATES, default=0.5, kw_only=True)

    usual_shares: ClassVar = power_shares

    def _design(self) -> _Design:
        return _Design(0.5, self.lam, 1, 1 - self.lam, self.lam)


class ADDIS(_Spreading):
    """A stream like `LORD` that pays only for p-values between `lam` and `tau` (Tian and Ramdas 2019).

    It gains power when many nulls have large p-values. The first wealth `w0` is q / 2 by default.
    """

    lam: float = real(RATES, default=0.25, kw_only=True)
    tau: float = real("(0, 1]", default=0.5, kw_only=True)

    usual_shares: ClassVar = power_shares

    def __check_init__(self) -> None:
        require_lam_below_tau(self)

    def _design(self) -> _Design:
        return _Design(0.5, self.lam, self.tau, self.tau - self.lam, self.lam)
