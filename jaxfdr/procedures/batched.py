"""Streams of batches (Zrnic, Jiang, Ramdas and Jordan 2020), with onlineFDR's defaults.

Each batch gets a step-up rule at a level of its own. What it spends of q is its level times
R⁺ / (R⁺ + the rejections of all other batches), where R⁺ is what it would reject with one p-value set to 0.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.spec import checked, real
from jaxfdr.procedures.base import RATES, TIE, Battery, Stream, Tests
from jaxfdr.procedures.gamma import Sharing, power_shares
from jaxfdr.procedures.memory import column


class Ledger(NamedTuple):
    """The number of the next batch, and the sum of the earlier ones' shares.

    `debts[d]` sums level × R⁺ over the batches with R⁺ = R + d. They share a denominator, so the cost of a
    batch does not grow with the stream.
    """

    batch: Array
    shares: Array
    rejections: Array
    debts: Array


class BatchDecision(NamedTuple):
    """A batch's level, the cutoff that its rejected p-values reach, and the wealth after it."""

    level: Array
    cutoff: Array
    wealth: Array


def _step_up(pvalues: Array, slope: Array, rank: Array, zeros: int = 0) -> Array:
    """The largest k up to `rank` with k p-values at most k × slope, if the `zeros` largest were 0."""

    def lowered(ranks: tuple[Array, Array]) -> tuple[Array, Array]:
        rank = ranks[1]
        reached = jnp.sum(pvalues <= (slope * rank.astype(float))[None], 0, dtype=jnp.int32)
        return rank, jnp.minimum(rank, reached + zeros)

    slope = lax.stop_gradient(slope)
    pvalues = lax.stop_gradient(pvalues)
    return lax.while_loop(lambda ranks: jnp.any(ranks[0] > ranks[1]), lowered, (rank + 1, rank))[1]


class Batched(Sharing, Battery):
    """Decides on each `size` tests in a row together. The last batch may be shorter.

    Its methods take many streams along a last axis.
    """

    q: float = real(RATES, default=0.05)
    size: int = checked(checks.whole, "[1, 1e7]", default=None, static=True)

    usual_shares: ClassVar = power_shares
    sees_signs: ClassVar[bool] = False
    broadcasts: ClassVar[bool] = True

    @abstractmethod
    def _nulls(self, pvalues: Array, count: Array) -> tuple[Array, Array, Any]:
        """The level's divisor; the same with the largest p-value 0; and whether the batch is paid for."""

    def require_length(self, n: int) -> None:
        self.require_shares(-(-n // self.size))

    def init(self, size: int | None = None, lanes: tuple[int, ...] = ()) -> Ledger:
        """The state before the first batch. A smaller `size` will do if no batch has more tests."""
        debts = jnp.zeros(((size or self.size) + 1, *lanes))
        return Ledger(jnp.ones(()), jnp.zeros(()), jnp.zeros(lanes), debts)

    def _spent(self, state: Ledger) -> Array:
        gaps = column(jnp.arange(len(state.debts), dtype=float), state.debts)
        return (state.debts / jnp.maximum(gaps + state.rejections[None], 1)).sum(0)

    def wealth(self, state: Ledger) -> Array:
        """The part of q that is not spent."""
        return self.q - self._spent(state)

    def level(self, state: Ledger, count: Any = None) -> Array:
        """The level of the next batch, if it has `count` tests: by default, if it is full."""
        count = self.size if count is None else count
        available = self.q * (state.shares + self.share(state.batch)) - self._spent(state)
        return jnp.maximum(available, 0) * (1 + state.rejections / jnp.maximum(count, 1))

    def step(self, state: Ledger, pvalues: Array, count: Array) -> tuple[Ledger, BatchDecision]:
        """Decides on a batch of `count` p-values, whose other places hold NaN."""
        level = self.level(state, count.astype(float))
        nulls, fewer_nulls, is_paid = self._nulls(pvalues, jnp.maximum(count, 1).astype(float))
        lenient = level * TIE  # so that a tie rejects
        most = _step_up(pvalues, lenient / fewer_nulls, jnp.full(level.shape, count, jnp.int32), zeros=1)
        rejections = _step_up(pvalues, lenient / nulls, most)
        debt = jnp.where(is_paid, level * most.astype(float), 0)
        gaps = column(jnp.arange(len(state.debts), dtype=jnp.int32), state.debts)
        after = Ledger(
            state.batch + 1,
            state.shares + self.share(state.batch),
            state.rejections + rejections.astype(float),
            state.debts + jnp.where(gaps == (most - rejections)[None], debt[None], 0),
        )
        return after, BatchDecision(level, lenient / nulls * rejections.astype(float), self.wealth(after))

    def run(self, pvalues: Array, count: Any) -> BatchDecision:
        """For each test, the figures of its batch. Only the first `count` tests are there."""
        n, *lanes = pvalues.shape
        size = min(self.size, n)
        padded = jnp.pad(pvalues, [(0, -n % size)] + [(0, 0)] * len(lanes), constant_values=jnp.nan)
        counts = jnp.clip(count - jnp.arange(0, n, size), 0, size).astype(jnp.int32)
        batches = padded.reshape(-1, size, *lanes), counts
        found = lax.scan(lambda state, each: self.step(state, *each), self.init(size, tuple(lanes)), batches)
        return jax.tree.map(lambda each: jnp.repeat(each, size, 0)[:n], found[1])

    def _by_row(self, pvalues: Array) -> BatchDecision:
        """`run`, where a missing test takes no place in a batch."""
        missing = jnp.isnan(pvalues)
        places = jnp.where(missing, len(pvalues), jnp.cumsum(~missing) - 1)
        packed = jnp.full_like(pvalues, jnp.nan).at[places].set(pvalues, mode="drop")
        found = self.run(packed, jnp.sum(~missing))
        return jax.tree.map(lambda each: each.at[places].get(mode="fill", fill_value=jnp.nan), found)

    def reject(self, tests: Tests) -> Array:
        return Stream.rejects(tests.pvalues, self._by_row(tests.pvalues).cutoff)

    def reject_columns(self, tests: Tests) -> Array:
        return Stream.rejects(tests.pvalues, self.run(tests.pvalues, len(tests.pvalues)).cutoff)

    def report(self, tests: Tests) -> dict[str, Array]:
        found = self._by_row(tests.pvalues)
        return {"levels": found.level, "cutoff": found.cutoff}


class BatchBH(Batched):
    """`BH` on each batch of `size` tests, at a level that rises with the earlier rejections."""

    def _nulls(self, pvalues: Array, count: Array) -> tuple[Array, Array, Any]:
        return count, count, True


class BatchStoreyBH(Batched):
    """`BatchBH` with Storey's estimate of each batch's nulls: (1 + the p-values above `lam`) / (1 - lam)."""

    lam: float = real(RATES, default=0.5, kw_only=True)

    def _nulls(self, pvalues: Array, count: Array) -> tuple[Array, Array, Any]:
        above = jnp.sum(pvalues > self.lam, 0, dtype=jnp.int32).astype(float)
        return (1 + above) / (1 - self.lam), jnp.maximum(above, 1) / (1 - self.lam), above > 0
