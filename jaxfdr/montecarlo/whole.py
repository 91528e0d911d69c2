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
from jaxfdr.montecarlo.evalues import as_pvalues
from jaxfdr.montecarlo.faults import fault
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import PROCEDURE_PART, Draws, tile_count
from jaxfdr.numerics.fusion import computed_once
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
    def of_tiles(tiles: Tile, n: int, sides: set[int], draws: Draws, model: Any) -> "Batteries":
        signed, is_additive = not model.is_one_tailed, model.is_additive
        tiles = jax.tree.map(lambda stack: stack[: tile_count(n, draws.rows)], tiles)
        z = computed_once(_as_rows(tiles.z, n))
        pvalues = {each: computed_once(gaussian.fast_pvalue(z, each)) for each in sides}
        tiles = tiles._replace(z_scores=None) if is_additive else tiles
        return Batteries(tiles, pvalues, draws.part(PROCEDURE_PART).lane_keys(), signed, is_additive)

    @staticmethod
    def of_pvalues(
        sides: set[int], draws: Draws, pvalues: Array, null: Array, evalues: Array | None = None
    ) -> "Batteries":
        effects = _as_tiles(computed_once(~null), draws.rows).astype(jnp.float32)
        tiles = Tile(effects, None, effects, None if evalues is None else _as_tiles(evalues, draws.rows))
        keys = draws.part(PROCEDURE_PART).lane_keys()
        return Batteries(tiles, dict.fromkeys(sides, pvalues), keys, False, False)

    def tests(self, sides: int) -> Tests:
        pvalues, keys = self.pvalues[sides], jax.random.wrap_key_data(self.keys, impl="threefry2x32")
        # An estimate made from a float32 z would lose the noise of a huge mean.
        z = self.tiles.effects.astype(float) + self.tiles.errors if self.is_additive else self.tiles.z
        z = _as_rows(z, pvalues.shape[1]).astype(float) if self.signed else gaussian.cutoff(pvalues, sides)
        return Tests(pvalues, z, self.signed, keys, self.ascending.get(sides))

    def columns(self, sides: int) -> Tests:
        """The tests with a column for each replicate, as the tiles have them."""
        rows = self.tests(sides)
        if not self.signed:
            return Tests(rows.pvalues.T, rows.z.T, signed=False)
        z = lax.collapse(self.tiles.z, 0, 2)[: rows.z.shape[1]]
        return Tests(computed_once(gaussian.fast_pvalue(z, sides)), z.astype(float))

    def with_evalues_as_pvalues(self, sides: int) -> "Batteries":
        assert self.tiles.evalues is not None
        pvalues = as_pvalues(_as_rows(self.tiles.evalues, self.pvalues[sides].shape[1]))
        return dataclasses.replace(self, pvalues={sides: computed_once(pvalues)}, signed=False, ascending={})

    def nulls(self, sides: int) -> Array:
        shape = self.pvalues[sides].shape
        return jnp.broadcast_to(_as_rows(is_null(self.tiles.effects, sides), shape[1]), shape)


def _as_rows(stack: Array, n: int) -> Array:
    return lax.collapse(stack, 0, 2)[:n].T


def _as_tiles(batteries: Array, rows: int) -> Array:
    lanes, n = batteries.shape
    return jnp.pad(batteries.T, ((0, -n % rows), (0, 0))).reshape(-1, rows, lanes)


def decide(procedure: Any, batteries: Batteries) -> tuple[Array, Array | None, Array]:
    """The rejections, any estimates of the procedure's own, and its faults."""
    if batteries.tiles.evalues is not None and (on_evalues := procedure.for_evalues()) is not None:
        procedure, batteries = on_evalues, batteries.with_evalues_as_pvalues(procedure.sides)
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
    if procedure.broadcasts:
        return computed_once(procedure.reject_columns(batteries.columns(procedure.sides))).T, None, faults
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

    decided = rejected, estimates
    if not (procedure.form is Form.WHOLE and procedure.broadcasts):  # whose two transposes must cancel
        decided = jax.tree.map(computed_once, decided)
    tiled = jax.tree.map(lambda each: _as_tiles(each, scorer.layout.rows), decided)
    return scorer.totals(lax.scan(add, scorer.empty(), (batteries.tiles, *tiled))[0], procedure.sides)
