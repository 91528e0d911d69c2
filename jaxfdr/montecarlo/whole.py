"""Procedures and metrics that take each replicate's tests as one array."""

import dataclasses
from collections import OrderedDict
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core.metrics import is_null
from jaxfdr.montecarlo.dense import unresolved_fault, verdict
from jaxfdr.montecarlo.faults import fault
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import PROCEDURE_PART, Draws, tile_count
from jaxfdr.numerics.runtime import computed_once
from jaxfdr.procedures.base import Form, Tests
from jaxfdr.procedures.decide import decisions, run_stream
from jaxfdr.procedures.sorting import decisions_of


class Batteries(eqx.Module):
    """A block in two forms: a stack of `tiles`, and arrays with a row for each replicate.

    `pvalues` and `ascending` are by the number of sides. Unless they are `signed`, the p-values came first.
    """

    tiles: Tile
    pvalues: dict[int, Array]
    keys: Array
    signed: bool = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)
    ascending: dict[int, Any] = eqx.field(default_factory=dict)

    @staticmethod
    def of_tiles(tiles: Tile, n: int, sides: set[int], draws: Draws, is_additive: bool) -> "Batteries":
        tiles = jax.tree.map(lambda stack: stack[: tile_count(n, draws.rows)], tiles)
        z = computed_once(_as_rows(tiles.z, n))
        pvalues = {each: computed_once(gaussian.fast_pvalue(z, each)) for each in sides}
        tiles = tiles._replace(z_scores=None) if is_additive else tiles
        return Batteries(tiles, pvalues, draws.part(PROCEDURE_PART).lane_keys(), True, is_additive)

    @staticmethod
    def of_pvalues(pvalues: Array, null: Array, sides: set[int], draws: Draws) -> "Batteries":
        effects = _as_tiles(~null, draws.rows).astype(jnp.float32)
        keys = draws.part(PROCEDURE_PART).lane_keys()
        return Batteries(Tile(effects, None, effects), dict.fromkeys(sides, pvalues), keys, False, False)

    def tests(self, sides: int) -> Tests:
        pvalues, keys = self.pvalues[sides], jax.random.wrap_key_data(self.keys, impl="threefry2x32")
        # An estimate made from a float32 z would lose the noise of a huge mean.
        z = self.tiles.effects.astype(float) + self.tiles.errors if self.is_additive else self.tiles.z
        z = _as_rows(z, pvalues.shape[1]).astype(float) if self.signed else gaussian.cutoff(pvalues, sides)
        return Tests(pvalues, z, self.signed, keys, self.ascending.get(sides))

    def nulls(self, sides: int) -> Array:
        shape = self.pvalues[sides].shape
        return jnp.broadcast_to(_as_rows(is_null(self.tiles.effects, sides), shape[1]), shape)


def _as_rows(stack: Array, n: int) -> Array:
    return lax.collapse(stack, 0, 2)[:n].T


def _as_tiles(batteries: Array, rows: int) -> Array:
    lanes, n = batteries.shape
    return jnp.pad(computed_once(batteries).T, ((0, -n % rows), (0, 0))).reshape(-1, rows, lanes)


def decide(procedure: Any, batteries: Batteries) -> tuple[Array, Array | None, Array]:
    """The rejections, any estimates of the procedure's own, and its faults."""
    tests = batteries.tests(procedure.sides)
    faults = jnp.zeros(len(tests.pvalues), jnp.int32)
    if procedure.form in Form.SEQUENTIAL:
        level, rejected = jax.vmap(lambda each: run_stream(procedure, each, 0.0))(tests)
        is_resolved = (verdict(level, rejected) > -jnp.inf).all(1)
        return rejected, None, unresolved_fault(procedure, ~is_resolved)
    if procedure.form in Form.THRESHOLD:
        # On the very p-values that a function beside it sees, so that rounding cannot part the two.
        unsigned = dataclasses.replace(tests, signed=False)
        return jax.vmap(lambda each: decisions(procedure, each)[0])(unsigned), None, faults
    for why, applies in jax.vmap(lambda each: OrderedDict(procedure.refusals(each)))(tests).items():
        faults = jnp.where(faults > 0, faults, fault(f"In a replicate: {why}", applies))
    return *jax.vmap(lambda each: decisions_of(procedure, each))(tests), faults


def tallied(
    procedure: Any, batteries: Batteries, rejected: Array, estimates: Any, scorer: Scorer
) -> dict[str, Array]:
    """The totals of these decisions."""

    def add(tally: Tally, each: Any) -> tuple[Tally, None]:
        tile, rejected, estimates = each
        return scorer.add(tally, procedure, tile, rejected, estimates=estimates), None

    tiled = jax.tree.map(lambda each: _as_tiles(each, scorer.layout.rows), (rejected, estimates))
    return scorer.totals(lax.scan(add, scorer.empty(), (batteries.tiles, *tiled))[0], procedure.sides)
