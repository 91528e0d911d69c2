"""The stored tests of a block of batteries, and the passes that procedures make over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.montecarlo.controls import LeaveOneOut
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, column_sums, lane_totals
from jaxfdr.procedures.base import Battery, Tests, Thresholding, signed_square


class Sheet(NamedTuple):
    """A stack of tiles, of which the first `used` are filled."""

    tiles: Tile
    used: Array

    @staticmethod
    def blank(layout: Layout, shared_means: bool) -> "Sheet":
        # Signals and nulls each end on a tile of their own, which may take one tile more.
        count = layout.capacity // layout.rows + 1 if layout.capacity else 0
        widths = 1 if shared_means else layout.lanes, layout.lanes
        return Sheet(Tile(*(jnp.zeros((count, layout.rows, w), jnp.float32) for w in widths)), jnp.uint32(0))

    def cleared(self) -> "Sheet":
        return Sheet(self.tiles, jnp.uint32(0))

    def appended(self, tile: Tile) -> "Sheet":
        def store(stack: Array, values: Array) -> Array:
            return lax.dynamic_update_index_in_dim(
                stack, jnp.broadcast_to(values, stack.shape[1:]), self.used, 0
            )

        return Sheet(jax.tree.map(store, self.tiles, tile), self.used + 1)

    def fold(self, step: Callable[[Any, Tile], Any], state: Any) -> Any:
        """Runs `step` over the filled tiles."""

        def visit(index: Array, state: Any) -> Any:
            return step(state, Tile(*(lax.dynamic_index_in_dim(s, index, 0, False) for s in self.tiles)))

        return lax.fori_loop(jnp.uint32(0), self.used, visit, state)


class SheetScores(NamedTuple):
    """A sheet, seen as the `Scores` of a procedure."""

    sheet: Sheet
    layout: Layout
    sides: int
    n: Array

    @property
    def most(self) -> Array:
        stored = self.sheet.used.astype(jnp.float64) * self.layout.rows
        return jnp.full(self.layout.lanes, jnp.minimum(stored, self.n))

    def cutoff(self, level: Array) -> Array:
        return gaussian.fast_cutoff(level, self.sides)

    def from_z(self, z: Array) -> Array:
        return z.astype(jnp.float32)

    def count(self, threshold: Array) -> Array:  # type: ignore[override]
        return self._total(self.reaching(threshold), jnp.int32)

    def energy(self, threshold: Array) -> Array:
        def squares(tile: Tile) -> Array:
            score = gaussian.score(tile.z, self.sides)
            return jnp.where(score >= threshold.astype(jnp.float32), signed_square(score), 0)

        return self._total(squares, jnp.float64)

    def _total(self, term: Callable[[Tile], Array], dtype: Any) -> Array:
        start = jnp.zeros(self.layout.partial, dtype)
        sums = self.sheet.fold(lambda total, tile: total + column_sums(term(tile), self.layout), start)
        return lane_totals(sums, self.layout)

    def reaching(self, threshold: Array) -> Callable[[Tile], Array]:
        """Marks the tests of a stored tile whose score reaches their replicate's threshold."""
        return lambda tile: gaussian.score(tile.z, self.sides) >= threshold.astype(jnp.float32)


def judge(procedure: Thresholding, sheet: Sheet, n: Array, scorer: Scorer) -> Array:
    """The outcomes of a thresholding procedure on every replicate of the sheet."""
    scores = SheetScores(sheet, scorer.layout, procedure.sides, n.astype(jnp.float64))
    rejects = scores.reaching(threshold := procedure.threshold(scores))
    tally = sheet.fold(lambda tally, tile: scorer.add(tally, procedure, tile, rejects(tile)), scorer.empty())
    if isinstance(scorer.controls, LeaveOneOut):
        return jnp.stack(scorer.controls.weighted(scorer.outcome(tally), threshold, procedure.sides))
    return jnp.stack(scorer.outcome(tally))


def judge_whole(procedure: Battery, sheet: Sheet, n: int, scorer: Scorer) -> Array:
    """The same for a procedure that takes each battery of n tests as one array."""
    rows, lanes = scorer.layout.rows, scorer.layout.lanes
    tiles = Tile(*(stack[: -(-n // rows)] for stack in sheet.tiles))
    z = tiles.z.reshape(-1, lanes)

    def decide(z: Array) -> Array:
        return procedure.reject(Tests(gaussian.fast_pvalue(z, procedure.sides), z.astype(jnp.float64)))

    rejected = jnp.pad(jax.vmap(decide, in_axes=1, out_axes=1)(z[:n]), ((0, len(z) - n), (0, 0)))

    def add(tally: Tally, each: tuple[Tile, Array]) -> tuple[Tally, None]:
        return scorer.add(tally, procedure, *each), None

    tally, _ = lax.scan(add, scorer.empty(), (tiles, rejected.reshape(-1, rows, lanes)))
    return jnp.stack(scorer.outcome(tally))
