"""The stored tests of a block of batteries, and the passes that procedures make over them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.models.evidence import EvidenceModel
from jaxfdr.montecarlo.binned import STEP_DOWN, STEP_UP, Direction, binned_threshold
from jaxfdr.montecarlo.layout import FEW_TESTS, Layout
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, column_sums, lane_totals
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.procedures.base import Thresholding
from jaxfdr.procedures.scores import Scores, signed_square


class StoredTests(eqx.Module):
    """A stack of tiles, of which the first `used` are filled. Shared effects serve every block as they are.

    Where effects take as much room as errors, their sum is stored too, and a pass reads half as much.
    `undrawn` counts the nulls below the tail path's ceiling that no procedure could reject.
    """

    tiles: Tile
    used: Array
    undrawn: Array
    shares_effects: bool = eqx.field(static=True)

    @staticmethod
    def blank(model: EvidenceModel, layout: Layout, shared: Array | None) -> "StoredTests":
        """Room for the tests. Effects that all replicates share are given here, one for each row."""
        zeros = jnp.zeros((layout.stored_tiles, layout.rows, layout.lanes), jnp.float32)
        effects = zeros if shared is None else shared.reshape(-1, layout.rows, 1)
        is_derived = model.is_additive and effects.shape != zeros.shape
        evalues = zeros.astype(float) if model.has_evalues else None
        tiles = Tile(effects, zeros if model.has_loss else None, None if is_derived else zeros, evalues)
        return StoredTests(tiles, jnp.uint32(0), jnp.zeros(layout.lanes, jnp.int64), shared is not None)

    def cleared(self) -> "StoredTests":
        return dataclasses.replace(self, used=jnp.uint32(0))

    def appended(self, tile: Tile) -> "StoredTests":
        def store(stack: Array | None, values: Any) -> Any:
            if stack is None:
                return None
            values = jnp.broadcast_to(values, stack.shape[1:])
            if len(stack) == 1:  # XLA would skip the store, and draw again in every pass
                return computed_once(values)[None]
            return lax.dynamic_update_index_in_dim(stack, values, self.used, 0)

        effects = self.tiles.effects if self.shares_effects else store(self.tiles.effects, tile.effects)
        tiles = Tile(effects, store(self.tiles.errors, tile.errors))
        z = _tile_at(tiles, self.used).z if tile.z_scores is None else tile.z_scores
        tiles = tiles._replace(
            z_scores=store(self.tiles.z_scores, z), evalues=store(self.tiles.evalues, tile.evalues)
        )
        return dataclasses.replace(self, tiles=tiles, used=self.used + 1)

    def fold(self, step: Callable[[Any, Tile], Any], state: Any, layout: Layout) -> Any:
        """Runs `step(state, tile)` over the filled tiles. A stack that is always full is one tile."""
        if layout.tiles:
            return step(state, jax.tree.map(lambda stack: lax.collapse(stack, 0, 2), self.tiles))
        return lax.fori_loop(
            jnp.uint32(0), self.used, lambda index, state: step(state, _tile_at(self.tiles, index)), state
        )


def _tile_at(stacks: Tile, index: Array) -> Tile:
    return jax.tree.map(lambda stack: lax.dynamic_index_in_dim(stack, index, keepdims=False), stacks)


class StoredScores(Scores):
    """Stored tests, as a thresholding procedure sees them."""

    size: Array
    stored: StoredTests
    layout: Layout = eqx.field(static=True)
    sides: int = eqx.field(static=True)

    @property
    def n(self) -> Array:
        return self.size

    @property
    def most(self) -> Array:
        filled = self.stored.used.astype(jnp.float64) * self.layout.rows
        return jnp.full(self.layout.lanes, jnp.minimum(filled, self.n))

    def cutoff(self, level: Array) -> Array:
        return gaussian.fast_cutoff(level, self.sides)

    def from_z(self, z: Array) -> Array:
        return z.astype(jnp.float32)

    def count(self, threshold: Array) -> Array:
        return self._totals((self.reaching(threshold), jnp.int32))[0]

    def count_above(self, level: Array) -> Array:
        return self.n - self.count(self.cutoff(level)) - self.stored.undrawn

    def count_and_energy(self, threshold: Array) -> tuple[Array, Array]:
        """`count`, and the sum of `signed_square` over those scores."""
        reaches = self.reaching(threshold)

        def energy_of(z: Array) -> Array:
            return jnp.where(reaches(z), signed_square(gaussian.score(z, self.sides)), 0)

        count, energy = self._totals((reaches, jnp.int32), (energy_of, jnp.float64))
        return count, energy

    def _can_bin(self, cutoff: Callable[[Array], Array]) -> bool:
        """Bins need cutoffs that all replicates share."""
        return self.layout.fused and jax.eval_shape(cutoff, jnp.ones(1)).size == 1

    def _binned(self, cutoff: Callable[[Array], Array], direction: Direction) -> Array:
        scores = gaussian.score(lax.collapse(self.stored.tiles.z, 0, 2), self.sides)
        cutoffs = jax.vmap(cutoff)(jnp.arange(1.0, len(scores) + 1)[:, None])[:, 0]
        return binned_threshold(scores, cutoffs.astype(jnp.float32), direction)

    def step_down(self, cutoff: Callable[[Array], Array]) -> Array:
        return self._binned(cutoff, STEP_DOWN) if self._can_bin(cutoff) else super().step_down(cutoff)

    def step_up(self, cutoff: Callable[[Array], Array]) -> Array:
        if self._can_bin(cutoff):
            return self._binned(cutoff, STEP_UP)
        if self.layout.capacity > FEW_TESTS or self.layout.on_accelerator:
            return super().step_up(cutoff)
        # Among so few ranks, trying each costs less than choosing which to try.
        cutoffs = jax.vmap(cutoff)(jnp.arange(1.0, FEW_TESTS + 1)[:, None])

        def try_rank(index: Array, threshold: Array) -> Array:
            return jnp.where(self.count(cutoffs[index]) > index, cutoffs[index], threshold)

        return lax.fori_loop(
            0, self.n.astype(int), try_rank, jnp.full_like(self.most, jnp.inf, cutoffs.dtype)
        )

    def _totals(self, *terms: tuple[Callable[[Array], Array], Any]) -> list[Array]:
        """Each function of z summed over the tests, in its own dtype, from one pass."""

        def add(totals: list[Array], tile: Tile) -> list[Array]:
            sums = (column_sums(term(tile.z), self.layout) for term, _ in terms)
            return [total + more for total, more in zip(totals, sums, strict=True)]

        start = [jnp.zeros(self.layout.partial, dtype) for _, dtype in terms]
        return [lane_totals(each, self.layout) for each in self.stored.fold(add, start, self.layout)]

    def reaching(self, threshold: Array) -> Callable[[Array], Array]:
        """Marks the z-scores that reach their replicate's threshold."""
        narrow = jnp.atleast_2d(threshold.astype(jnp.float32))
        return lambda z: gaussian.score(z, self.sides) >= narrow


def threshold_totals(
    procedure: Thresholding, tables: Any, stored: StoredTests, n: Any, scorer: Scorer
) -> dict[str, Array]:
    """The totals of a thresholding procedure in each replicate."""
    scores = StoredScores(jnp.asarray(n, float), stored, scorer.layout, procedure.sides)
    threshold = procedure.threshold(scores, tables)
    rejects = scores.reaching(threshold)

    def add(tally: Tally, tile: Tile) -> Tally:
        return scorer.add(tally, procedure, tile, rejects(tile.z))

    return scorer.totals(stored.fold(add, scorer.empty(), scorer.layout), procedure.sides, threshold)
