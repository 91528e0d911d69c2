"""Sums over the tests of each replicate, kept tile by tile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfdr.core.metrics import Outcome, Scoring, is_null
from jaxfdr.montecarlo.controls import Controls
from jaxfdr.montecarlo.layout import SUMMED_ROWS, Layout
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.procedures.base import Procedure


class Tile(NamedTuple):
    """A model's evidence in float32. Errors are kept apart from effects, which could swallow them.

    Effects that all replicates share have one lane. Past the last test, the effect is 0 and the z-score
    NaN, which no comparison rejects. Without `z_scores`, they are effect + error.
    """

    effects: Array
    errors: Any
    z_scores: Array | None = None
    #: The model's own, in float64, as one that is discrete can tie with its bound.
    evalues: Array | None = None

    @property
    def z(self) -> Array:
        return self.effects + self.errors if self.z_scores is None else self.z_scores


def column_sums(values: Array, layout: Layout) -> Array:
    """Sums a tile down to `layout.partial` partial sums."""
    rows = values.reshape(-1, layout.partial[0], values.shape[-1])
    if rows.dtype == jnp.bool_:
        return rows.sum(0, dtype=jnp.int32)
    if len(rows) > SUMMED_ROWS:
        return rows.sum(0, dtype=jnp.float64)
    return computed_once(rows.sum(0)).astype(jnp.float64)  # a loop that has a float64 takes half vectors


def lane_totals(partial: Array, layout: Layout) -> Array:
    """Finishes `column_sums`: one float64 for each replicate."""
    # With no loop over the tiles between them, the two sums would fuse into one that is too deep.
    return (computed_once(partial) if layout.tiles else partial).sum(0).astype(jnp.float64)


#: Running partial sums for one procedure, by name.
Tally = dict[str, Array]


class Scorer(NamedTuple):
    """Keeps tallies of the `counted` fields of `Outcome`, and of what the controls need."""

    scoring: Scoring
    layout: Layout
    counted: tuple[str, ...]
    controls: Controls

    def empty(self) -> Tally:
        names = (*self.counted, *self.controls.summed)
        return {
            name: jnp.zeros(self.layout.partial, float if "loss" in name else jnp.int32) for name in names
        }

    def add(
        self,
        tally: Tally,
        procedure: Procedure,
        tile: Tile,
        rejected: Array,
        levels: Any = None,
        estimates: Any = None,
    ) -> Tally:
        null = is_null(tile.effects, procedure.sides)
        terms = {"rejections": rejected, "false_rejections": rejected & null, "non_nulls": ~null}
        terms["sign_errors"] = rejected & (jnp.sign(tile.effects) * tile.z < 0)
        if tile.errors is not None:
            errors = jnp.where(rejected, tile.errors - procedure.shrinkage(tile.z), -tile.effects)
            if estimates is not None:
                errors = (estimates - tile.effects).astype(jnp.float32)
            losses = {
                "loss": self.scoring.loss_of(errors),
                "oracle_loss": self.scoring.oracle_loss_of(tile.effects),
            }
            terms |= self.controls.terms(losses["loss"], levels, ~jnp.isnan(tile.errors))
            # A sum vectorises only if its terms are cheap, so costly ones are stored first.
            terms |= {
                name: loss if self.scoring.loss is None else computed_once(loss)
                for name, loss in losses.items()
            }
        return {name: total + column_sums(terms[name], self.layout) for name, total in tally.items()}

    def totals(self, tally: Tally, sides: int, threshold: Array | None = None) -> dict[str, Array]:
        """Each replicate's counted fields, and its controls."""
        sums = {name: lane_totals(partial, self.layout) for name, partial in tally.items()}
        return sums | self.controls.of_totals(sums, threshold, sides)


def outcome_of(totals: dict[str, Array], n: Any) -> Outcome:
    """The fields that were not counted are NaN."""
    fields = {"tests": n} | totals
    like = totals["rejections"]
    return Outcome(*(jnp.full_like(like, fields.get(name, jnp.nan)) for name in Outcome._fields))
