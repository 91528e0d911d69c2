"""What is known of a block of replicates: the counts at every cutoff that a procedure has asked about.

Between two such knots the tests of a group are iid, so the count at a new cutoff is binomial.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.counts.law import Conditional, chance_between
from jaxfdr.numerics.draws import tile_count

_SEARCHED_ROWS = 16
_THIN = 1e-6  # in spreads: between closer knots, a difference of losses is mostly rounding


class Knot(NamedTuple):
    """A cutoff for each lane; and for each group its count, its `Conditional.share` and its `kept_loss`."""

    cutoff: Array
    counts: Array
    shares: Array
    kept_losses: Any = None

    def where(self, chosen: Array, other: "Knot") -> "Knot":
        return jax.tree.map(
            lambda own, else_: jnp.where(jnp.broadcast_to(chosen, own.shape), own, else_), self, other
        )


class Table(NamedTuple):
    """Knots in the order of their drawing, with a NaN cutoff where a lane had no new one.

    A new knot changes the expected loss of the tests just above it and just below it. `changes` holds both
    amounts, and the cutoff of the knot below.
    """

    rows: Knot
    changes: Array
    used: Array

    @staticmethod
    def blank(capacity: int, groups: int, lanes: int, has_loss: bool) -> "Table":
        each = jnp.zeros((capacity, groups, lanes))
        rows = Knot(jnp.zeros((capacity, lanes)), each, each, each if has_loss else None)
        return Table(rows, jnp.zeros((capacity, 3, lanes)), jnp.int32(0))

    @property
    def overflowed(self) -> Array:
        return self.used > len(self.changes)

    def restarted(self, bottom: Knot, top: Knot) -> "Table":
        nothing = jnp.zeros(self.changes.shape[1:])
        whole = (
            nothing
            if top.kept_losses is None
            else nothing.at[0].set((bottom.counts * bottom.kept_losses).sum(0))
        )
        return self._replace(used=jnp.int32(0))._appended(bottom, whole)._appended(top, nothing)

    def _appended(self, knot: Knot, changes: Array) -> "Table":
        def store(stack: Array, row: Array) -> Array:
            return lax.dynamic_update_index_in_dim(stack, row, self.used, 0)

        return Table(jax.tree.map(store, self.rows, knot), store(self.changes, changes), self.used + 1)

    def inserted(
        self, knot: Knot, around: tuple[Knot, Knot], is_new: Array, law: Conditional, sides: int
    ) -> "Table":
        lower, upper = around
        changes = jnp.zeros(self.changes.shape[1:])
        if knot.kept_losses is not None:
            at_knot = law.loss_at(knot.cutoff, sides)

            def loss(lower: Knot, upper: Knot) -> Array:
                counts, chances = lower.counts - upper.counts, chance_between(lower.shares, upper.shares)
                is_thin = ((upper.cutoff - lower.cutoff)[None] < _THIN * law.spreads) | (chances <= 0)
                mean = jnp.where(is_thin, at_knot, (lower.kept_losses - upper.kept_losses) / chances)
                return jnp.where(counts > 0, counts * mean, 0).sum(0)

            changes = jnp.stack([loss(knot, upper), loss(lower, knot) - loss(lower, upper), lower.cutoff])
        knot = knot._replace(cutoff=jnp.where(is_new, knot.cutoff, jnp.nan))
        return self._appended(knot, jnp.where(is_new[None], changes, 0))

    def _fold(self, step: Any, state: Any, *stacks: Array) -> Any:
        """Runs `step(state, row numbers, *tiles)` over the rows in use. The others' numbers are negative."""

        def visit(tile: Array, state: Any) -> Any:
            numbers = tile * _SEARCHED_ROWS + jnp.arange(_SEARCHED_ROWS, dtype=jnp.int32)[:, None]
            tiles = (lax.dynamic_slice_in_dim(each, numbers[0, 0], _SEARCHED_ROWS) for each in stacks)
            return step(state, jnp.where(numbers < self.used, numbers, -1), *tiles)

        used = jnp.minimum(self.used, len(self.changes))
        return lax.fori_loop(jnp.int32(0), tile_count(used, _SEARCHED_ROWS), visit, state)

    def around(self, cutoff: Array) -> tuple[Knot, Knot]:
        """The nearest knot at or below the cutoff, and the nearest above it."""

        def nearer(best: Any, numbers: Array, cutoffs: Array) -> Any:
            below, above = (
                (numbers >= 0) & each for each in (cutoffs <= cutoff[None], cutoffs > cutoff[None])
            )
            return _highest(best[0], numbers, cutoffs, below), _highest(best[1], numbers, -cutoffs, above)

        ends = [(jnp.full_like(cutoff, -jnp.inf), jnp.full_like(cutoff, row, jnp.int32)) for row in (0, 1)]
        (_, lower), (_, upper) = self._fold(nearer, tuple(ends), self.rows.cutoff)
        return self._row(lower), self._row(upper)

    def highest_with_more(self, count: Array) -> Array:
        """The highest cutoff that more than `count` tests are known to reach."""

        def higher(best: Array, numbers: Array, cutoffs: Array, counts: Array) -> Array:
            has_more = (numbers >= 0) & (counts.sum(1) > count[None]) & (cutoffs > best[None])
            return jnp.where(has_more, cutoffs, best[None]).max(0)

        return self._fold(higher, jnp.full_like(count, -jnp.inf), self.rows.cutoff, self.rows.counts)

    def kept_loss(self, threshold: Array) -> Array:
        """The expected loss of the tests that reach a knot, given all the knots."""

        def add(total: Array, numbers: Array, cutoffs: Array, changes: Array) -> Array:
            above = jnp.where(cutoffs >= threshold[None], changes[:, 0], 0)
            below = jnp.where(changes[:, 2] >= threshold[None], changes[:, 1], 0)
            return total + jnp.where(numbers >= 0, above + below, 0).sum(0)

        return self._fold(add, jnp.zeros_like(threshold), self.rows.cutoff, self.changes)

    def _row(self, numbers: Array) -> Knot:
        def take(stack: Array) -> Array:
            index = jnp.broadcast_to(numbers.astype(jnp.uint32), (1, *stack.shape[1:]))
            return jnp.take_along_axis(stack, index, 0, mode="promise_in_bounds")[0]

        return jax.tree.map(take, self.rows)


def _highest(best: tuple[Array, Array], numbers: Array, values: Array, allowed: Array) -> tuple[Array, Array]:
    """The highest allowed value so far, and its row."""
    value = jnp.maximum(best[0], jnp.where(allowed, values, -jnp.inf).max(0))
    return value, jnp.where(
        value > best[0], jnp.where(allowed & (values == value[None]), numbers, -1).max(0), best[1]
    )
