"""Sums over the tests of each replicate, kept tile by tile."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfdr.metrics import Outcome, Scoring, is_null
from jaxfdr.montecarlo.layout import Layout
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


def make_tile(mean: Array, noise: Array, present: Array) -> Tile:
    """A tile with tests where `present` holds."""
    narrow = mean.astype(jnp.float32)
    # A mean too small for float32 is still not a null.
    narrow = jnp.where(narrow == 0, jnp.sign(mean).astype(jnp.float32) * 1e-30, narrow)
    return Tile(jnp.where(present, narrow, 0), jnp.where(present, noise.astype(jnp.float32), jnp.nan))


def column_sums(values: Array, layout: Layout) -> Array:
    """Sums a tile down to `layout.partial` partial sums."""
    rows = values.reshape(-1, layout.partial[0], values.shape[-1])
    return rows.sum(0, dtype=jnp.int32) if rows.dtype == jnp.bool_ else rows.sum(0).astype(jnp.float64)


def lane_totals(partial: Array, layout: Layout) -> Array:
    """Finishes `column_sums`: one float64 for each replicate."""
    return partial.astype(jnp.float64).sum(0)


class Tally(NamedTuple):
    """Running partial sums for one procedure."""

    loss: Array
    rejections: Array
    false_rejections: Array
    oracle_loss: Array
    non_nulls: Array


class Scorer(NamedTuple):
    """Keeps tallies. Where the means are fixed, the sums that depend on them alone are left at 0."""

    scoring: Scoring
    layout: Layout
    random_means: bool

    def empty(self) -> Tally:
        floats, counts = jnp.zeros(self.layout.partial), jnp.zeros(self.layout.partial, jnp.int32)
        return Tally(floats, counts, counts, floats, counts)

    def add(self, tally: Tally, procedure: Procedure, tile: Tile, rejected: Array) -> Tally:
        error = jnp.where(rejected, tile.noise - procedure.shrinkage(tile.z), -tile.mean)
        null = is_null(tile.mean, procedure.sides)
        terms = [self.scoring.loss_of(error), rejected, rejected & null]
        if self.random_means:
            terms += [self.scoring.oracle_loss_of(tile.mean), ~null]
        if self.scoring.loss is not None:
            terms = [computed_once(term) if term.dtype != jnp.bool_ else term for term in terms]
        sums = [total + column_sums(term, self.layout) for total, term in zip(tally, terms, strict=False)]
        return Tally(*sums, *tally[len(sums) :])

    def outcome(self, tally: Tally) -> Array:
        """The fields of `Outcome`, stacked: shaped (fields, lanes)."""
        totals = jax.tree.map(lambda partial: lane_totals(partial, self.layout), tally)
        false = totals.false_rejections
        outcome = Outcome(
            **totals._asdict(),
            true_rejections=totals.rejections - false,
            false_share=false / jnp.maximum(totals.rejections, 1),
            any_false=jnp.minimum(false, 1),
        )
        return jnp.stack(outcome)
