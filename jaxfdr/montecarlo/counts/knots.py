"""What is known of a block of replicates: the counts at every cutoff that a procedure has asked about.

Between two such knots the tests of a group are iid, so the count at a new cutoff is binomial.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.counts.law import Conditional, chance_between
from jaxfdr.numerics.draws import tile_count
from jaxfdr.numerics.fusion import computed_once

_HEADER = 4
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


class Table(eqx.Module):
    """Knots in the order of their drawing, with a NaN cutoff where a lane had no new one.

    A new knot changes the expected loss of the tests just above it and just below it. So its row holds its
    cutoff, the change above, the cutoff below and the change there, and then its fields for each group.
    All is in one array, which the compiler then updates in place.
    """

    rows: Array
    used: Array
    groups: int = eqx.field(static=True)

    @staticmethod
    def blank(capacity: int, groups: int, lanes: int, has_loss: bool) -> "Table":
        return Table(jnp.zeros((capacity, _HEADER + (2 + has_loss) * groups, lanes)), jnp.int32(0), groups)

    @property
    def overflowed(self) -> Array:
        return self.used > len(self.rows)

    def restarted(self, bottom: Knot, top: Knot) -> "Table":
        none = jnp.zeros_like(top.cutoff)
        whole = none if top.kept_losses is None else (bottom.counts * bottom.kept_losses).sum(0)
        emptied = Table(self.rows, jnp.int32(0), self.groups)
        return emptied._appended(bottom, whole, none, none)._appended(top, none, none, none)

    def _appended(self, knot: Knot, *changes: Array) -> "Table":
        cutoff, *by_group = jax.tree.leaves(knot)
        row = computed_once(jnp.vstack([cutoff, *changes, *by_group]))
        return Table(
            lax.dynamic_update_index_in_dim(self.rows, row, self.used, 0), self.used + 1, self.groups
        )

    def inserted(
        self, knot: Knot, around: tuple[Knot, Knot], is_new: Array, law: Conditional, sides: int
    ) -> "Table":
        lower, upper = around
        above = below = jnp.zeros_like(knot.cutoff)
        if knot.kept_losses is not None:
            at_knot = law.loss_at(knot.cutoff, sides)

            def loss(lower: Knot, upper: Knot) -> Array:
                counts, chances = lower.counts - upper.counts, chance_between(lower.shares, upper.shares)
                is_thin = ((upper.cutoff - lower.cutoff)[None] < _THIN * law.spreads) | (chances <= 0)
                mean = jnp.where(is_thin, at_knot, (lower.kept_losses - upper.kept_losses) / chances)
                return jnp.where(counts > 0, counts * mean, 0).sum(0)

            above, below = loss(knot, upper), loss(lower, knot) - loss(lower, upper)
        above, below = (computed_once(jnp.where(is_new, each, 0)) for each in (above, below))
        return self._appended(
            knot._replace(cutoff=jnp.where(is_new, knot.cutoff, jnp.nan)), above, lower.cutoff, below
        )

    def _fold(self, step: Any, state: Any, columns: int) -> Any:
        """Runs `step(state, row numbers, leading columns)` over the rows. Unused ones have the number -1."""

        def visit(tile: Array, state: Any) -> Any:
            first, zero = tile * _SEARCHED_ROWS, jnp.int32(0)
            numbers = first + jnp.arange(_SEARCHED_ROWS, dtype=jnp.int32)[:, None]
            rows = lax.dynamic_slice(
                self.rows, (first, zero, zero), (_SEARCHED_ROWS, columns, self.rows.shape[2])
            )
            return step(state, jnp.where(numbers < self.used, numbers, -1), rows)

        used = jnp.minimum(self.used, len(self.rows))
        return lax.fori_loop(jnp.int32(0), tile_count(used, _SEARCHED_ROWS), visit, state)

    def around(self, cutoff: Array) -> tuple[Knot, Knot]:
        """The nearest knot at or below the cutoff, and the nearest above it."""

        def nearer(best: Any, numbers: Array, rows: Array) -> Any:
            cutoffs = computed_once(jnp.where(numbers >= 0, rows[:, 0], jnp.nan))
            below = _highest(best[0], numbers, cutoffs, cutoffs <= cutoff[None])
            return below, _highest(best[1], numbers, -cutoffs, cutoffs > cutoff[None])

        ends = [(jnp.full_like(cutoff, -jnp.inf), jnp.full_like(cutoff, row, jnp.int32)) for row in (0, 1)]
        (_, lower), (_, upper) = self._fold(nearer, tuple(ends), 1)
        index = jnp.broadcast_to(
            jnp.stack([lower, upper])[:, None].astype(jnp.uint32), (2, *self.rows.shape[1:])
        )
        first, second = computed_once(jnp.take_along_axis(self.rows, index, 0, mode="promise_in_bounds"))
        return self._knot(first), self._knot(second)

    def _knot(self, row: Array) -> Knot:
        return Knot(row[0], *row[_HEADER:].reshape(-1, self.groups, row.shape[1]))

    def highest_with_more(self, count: Array) -> Array:
        """The highest cutoff that more than `count` tests are known to reach."""

        def higher(best: Array, numbers: Array, rows: Array) -> Array:
            has_more = (numbers >= 0) & (rows[:, _HEADER:].sum(1) > count[None]) & (rows[:, 0] > best[None])
            return jnp.where(has_more, rows[:, 0], best[None]).max(0)

        return self._fold(higher, jnp.full_like(count, -jnp.inf), _HEADER + self.groups)

    def kept_loss(self, threshold: Array) -> Array:
        """The expected loss of the tests that reach a knot, given all the knots."""

        def add(total: Array, numbers: Array, rows: Array) -> Array:
            counts = (numbers[:, None] >= 0) & (rows[:, ::2] >= threshold[None, None])
            return total + jnp.where(counts, rows[:, 1::2], 0).sum(0).sum(0)

        return self._fold(add, jnp.zeros_like(threshold), _HEADER)


def _highest(best: tuple[Array, Array], numbers: Array, values: Array, allowed: Array) -> tuple[Array, Array]:
    """The highest allowed value so far, and its row."""
    value = jnp.maximum(best[0], jnp.where(allowed, values, -jnp.inf).max(0))
    return value, jnp.where(
        value > best[0], jnp.where(allowed & (values == value[None]), numbers, -1).max(0), best[1]
    )
