"""The stored tests of a block of batteries, and the passes that procedures make over them."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.draws import tile_count
from jaxfdr.montecarlo.controls import LeaveOneOut
from jaxfdr.montecarlo.faults import fault
from jaxfdr.montecarlo.layout import FEW_TESTS, Layout
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, column_sums, lane_totals
from jaxfdr.procedures.base import Battery, Tests, Thresholding, signed_square
from jaxfdr.runtime import computed_once


class Sheet(eqx.Module):
    """A stack of tiles, of which the first `used` are filled. `shared_means` serve every block as they are.

    Where the means take as much room as the noise, their sum is kept in `z`, and a pass reads half as much.
    `undrawn` counts the nulls below the tail path's ceiling that no procedure could reject.
    """

    tiles: Tile
    z: Array | None
    used: Array
    undrawn: Array
    shared_means: bool = eqx.field(static=True)

    @staticmethod
    def blank(layout: Layout, shared_means: Array | None) -> "Sheet":
        """An empty sheet. Means that all replicates share are given here, one for each slot."""
        noise = jnp.zeros((layout.stored_tiles, layout.rows, layout.lanes), jnp.float32)
        means = noise if shared_means is None else shared_means.reshape(-1, layout.rows, 1)
        z = noise if means.shape == noise.shape else None
        undrawn = jnp.zeros(layout.lanes, jnp.int64)
        return Sheet(Tile(means, noise), z, jnp.uint32(0), undrawn, shared_means is not None)

    def cleared(self) -> "Sheet":
        return dataclasses.replace(self, used=jnp.uint32(0))

    def appended(self, tile: Tile) -> "Sheet":
        def store(stack: Array, values: Array) -> Array:
            values = jnp.broadcast_to(values, stack.shape[1:])
            if len(stack) == 1:  # XLA would skip the store, and draw again in every pass
                return computed_once(values)[None]
            return lax.dynamic_update_index_in_dim(stack, values, self.used, 0)

        means = self.tiles.mean if self.shared_means else store(self.tiles.mean, tile.mean)
        tiles = Tile(means, store(self.tiles.noise, tile.noise))
        z = None if self.z is None else store(self.z, _tile_at(tiles, self.used).z)
        return dataclasses.replace(self, tiles=tiles, z=z, used=self.used + 1)

    def fold(self, step: Callable[[Any, Tile, Array], Any], state: Any, layout: Layout) -> Any:
        """Runs `step(state, tile, z)` over the filled tiles. A sheet that is always full is one tile."""

        def visit(state: Any, tile: Tile, z: Array | None) -> Any:
            return step(state, tile, tile.z if z is None else z)

        stacks = self.tiles, self.z
        if layout.tiles:
            return visit(state, *jax.tree.map(lambda stack: lax.collapse(stack, 0, 2), stacks))
        return lax.fori_loop(
            jnp.uint32(0), self.used, lambda index, state: visit(state, *_tile_at(stacks, index)), state
        )


def _tile_at(stacks: Any, index: Array) -> Any:
    return jax.tree.map(lambda stack: lax.dynamic_index_in_dim(stack, index, keepdims=False), stacks)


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

    @property
    def few_ranks(self) -> Array | None:
        is_short = self.layout.capacity <= FEW_TESTS and not self.layout.on_accelerator
        return jnp.arange(1.0, FEW_TESTS + 1)[:, None] if is_short else None

    def cutoff(self, level: Array) -> Array:
        return gaussian.fast_cutoff(level, self.sides)

    def from_z(self, z: Array) -> Array:
        return z.astype(jnp.float32)

    def count(self, threshold: Array) -> Array:  # type: ignore[override]
        return self._totals((self.reaching(threshold), jnp.int32))[0]

    def count_above(self, level: Array) -> Array:
        return self.n - self.count(self.cutoff(level)) - self.sheet.undrawn

    def count_and_energy(self, threshold: Array) -> tuple[Array, Array]:
        reaches = self.reaching(threshold)

        def energy_of(z: Array) -> Array:
            return jnp.where(reaches(z), signed_square(gaussian.score(z, self.sides)), 0)

        count, energy = self._totals((reaches, jnp.int32), (energy_of, jnp.float64))
        return count, energy

    def _totals(self, *terms: tuple[Callable[[Array], Array], Any]) -> list[Array]:
        """Each function of z summed over the tests, in its own dtype, from one pass."""

        def add(totals: list[Array], tile: Tile, z: Array) -> list[Array]:
            sums = (column_sums(term(z), self.layout) for term, _ in terms)
            return [total + more for total, more in zip(totals, sums, strict=True)]

        start = [jnp.zeros(self.layout.partial, dtype) for _, dtype in terms]
        return [lane_totals(each, self.layout) for each in self.sheet.fold(add, start, self.layout)]

    def reaching(self, threshold: Array) -> Callable[[Array], Array]:
        """Marks the z-scores that reach their replicate's threshold."""
        narrow = threshold.astype(jnp.float32)
        return lambda z: gaussian.score(z, self.sides) >= narrow


def judge(procedure: Thresholding, sheet: Sheet, n: Array, scorer: Scorer) -> Array:
    """The outcomes of a thresholding procedure on every replicate of the sheet."""
    scores = SheetScores(sheet, scorer.layout, procedure.sides, n.astype(jnp.float64))
    threshold = procedure.threshold(scores)
    rejects = scores.reaching(threshold)

    def add(tally: Tally, tile: Tile, z: Array) -> Tally:
        return scorer.add(tally, procedure, tile, rejects(z))

    outcome = scorer.outcome(sheet.fold(add, scorer.empty(), scorer.layout))
    if isinstance(scorer.controls, LeaveOneOut):
        outcome = scorer.controls.weighted(outcome, threshold, procedure.sides)
    return jnp.stack(outcome)


def judge_whole(procedure: Battery, sheet: Sheet, n: int, scorer: Scorer) -> tuple[Array, Array]:
    """The same for a procedure that takes each battery of n tests as one array, and its faults."""
    rows, lanes = sheet.tiles.noise.shape[1:]
    tiles = Tile(*(stack[: tile_count(n, rows)] for stack in sheet.tiles))
    z = tiles.z.reshape(-1, lanes)

    batteries = computed_once(z[:n].T)
    tests = Tests(
        computed_once(gaussian.fast_pvalue(batteries, procedure.sides)), batteries.astype(jnp.float64)
    )
    rejected = jnp.pad(computed_once(jax.vmap(procedure.reject)(tests)).T, ((0, len(z) - n), (0, 0)))

    def add(tally: Tally, each: tuple[Tile, Array]) -> tuple[Tally, None]:
        return scorer.add(tally, procedure, *each), None

    tally, _ = lax.scan(add, scorer.empty(), (tiles, rejected.reshape(-1, rows, lanes)))
    refusals = jax.vmap(lambda each: OrderedDict(procedure.refusals(each)))(tests).items()
    faults = jnp.zeros(lanes, jnp.int32)
    for why, applies in refusals:
        faults = jnp.where(faults > 0, faults, fault(f"In a replicate: {why}", applies))
    return jnp.stack(scorer.outcome(tally)), faults
