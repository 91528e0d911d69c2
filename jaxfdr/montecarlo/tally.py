"""Sums over the tests of each replicate, kept tile by tile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.metrics import Outcome, Scoring, is_null
from jaxfdr.montecarlo.controls import ConditionalRisk, LeaveOneOut
from jaxfdr.montecarlo.layout import SUMMED_ROWS, Layout
from jaxfdr.procedures.base import Procedure
from jaxfdr.runtime import computed_once


class Tile(NamedTuple):
    """Float32 means and noise, in units of sigma, kept apart so that a huge mean cannot swallow its noise.

    Means that all replicates share have one lane.
    A slot without a test has mean 0 and NaN noise, which no comparison rejects.
    """

    mean: Array
    noise: Array

    @property
    def z(self) -> Array:
        return self.mean + self.noise


def column_sums(values: Array, layout: Layout) -> Array:
    """Sums a tile down to `layout.partial` partial sums."""
    rows = values.reshape(-1, layout.partial[0], values.shape[-1])
    if rows.dtype == jnp.bool_:
        return rows.sum(0, dtype=jnp.int32)
    return rows.sum(0).astype(jnp.float64) if len(rows) <= SUMMED_ROWS else rows.sum(0, dtype=jnp.float64)


def lane_totals(partial: Array, layout: Layout) -> Array:
    """Finishes `column_sums`: one float64 for each replicate."""
    # With no loop over the tiles between them, the two sums would fuse into one that is too deep.
    return (computed_once(partial) if layout.tiles else partial).sum(0).astype(jnp.float64)


#: Running partial sums for one procedure, by name.
Tally = dict[str, Array]


class Scorer(NamedTuple):
    """Keeps tallies. Where the means are fixed, the sums that depend on them alone are left out."""

    scoring: Scoring
    layout: Layout
    random_means: bool
    controls: LeaveOneOut | ConditionalRisk | None

    def counted_fields(self) -> np.ndarray:
        """Marks the fields of `Outcome` that are counted. The others are left at 0."""
        left_out = set() if self.random_means else {"oracle_loss", "non_nulls"}
        if self.controls is None:
            left_out |= {"first_control", "second_control"}
        return np.array([name not in left_out for name in Outcome._fields])

    def empty(self) -> Tally:
        floats = jnp.zeros(self.layout.partial)
        counts = jnp.zeros(self.layout.partial, jnp.int32)
        tally = {"loss": floats, "rejections": counts, "false": counts}
        if self.random_means:
            tally |= {"oracle_loss": floats, "non_nulls": counts}
        if isinstance(self.controls, ConditionalRisk):
            tally["surprise"] = floats
        return tally

    def add(
        self, tally: Tally, procedure: Procedure, tile: Tile, rejected: Array, levels: Any = None
    ) -> Tally:
        loss = self.scoring.loss_of(jnp.where(rejected, tile.noise - procedure.shrinkage(tile.z), -tile.mean))
        null = is_null(tile.mean, procedure.sides)
        terms = {"loss": loss, "rejections": rejected, "false": rejected & null}
        if self.random_means:
            terms |= {"oracle_loss": self.scoring.oracle_loss_of(tile.mean), "non_nulls": ~null}
        # A sum vectorises only if its terms are cheap, so costly ones are stored first.
        if self.scoring.loss is not None:
            terms |= {name: computed_once(term) for name, term in terms.items() if "loss" in name}
        if isinstance(self.controls, ConditionalRisk):
            surprise = self.controls.surprise(loss, levels)
            terms["surprise"] = computed_once(jnp.where(jnp.isnan(tile.noise), 0, surprise))
        return {name: tally[name] + column_sums(term, self.layout) for name, term in terms.items()}

    def outcome(self, tally: Tally) -> Outcome:
        sums = dict.fromkeys(("oracle_loss", "non_nulls", "surprise"), jnp.zeros(self.layout.lanes))
        sums |= {name: lane_totals(partial, self.layout) for name, partial in tally.items()}
        surprise = sums.pop("surprise")
        return Outcome.from_sums(**sums)._replace(first_control=surprise)
