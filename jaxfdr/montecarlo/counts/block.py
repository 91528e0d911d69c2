"""Runs a block of replicates on the counts path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core.metrics import Scoring, is_null
from jaxfdr.models.groups import CountLaw
from jaxfdr.montecarlo.counts.knots import Knot, Table
from jaxfdr.montecarlo.counts.law import Conditional, chance_between
from jaxfdr.montecarlo.counts.penalized import penalized_decision
from jaxfdr.montecarlo.counts.scores import Cell, CountedScores, Drawn
from jaxfdr.montecarlo.dense import family_size, map_family
from jaxfdr.numerics import gaussian, noncentral
from jaxfdr.numerics.binomial import binomial
from jaxfdr.numerics.draws import COUNT_PART, MEAN_PART, NOISE_PART, NULL_PART, Draws
from jaxfdr.procedures.base import Form

_LEAST_SPREAD = 1e-9  # for a loading of 1


class CountedGroups(eqx.Module):
    """A `CountLaw` for compiled code, with each array as a column.

    One test of the null group that is marked as `left_out` is drawn apart. Its chance of rejection then gives
    that group's part of the FDR.
    """

    n: Any
    sizes: Any
    means: Any
    loadings: Any
    tables: Any
    left_out: Any
    iid: bool = eqx.field(static=True)
    sides: int = eqx.field(static=True)
    has_loss: bool = eqx.field(static=True)

    @staticmethod
    def of(law: CountLaw, model: Any, procedures: Sequence[Any], controls: bool) -> "CountedGroups":
        sides, tables, left_out = procedures[0].sides, None, None
        if law.df < np.inf:
            tables = np.stack([noncentral.probit_table(law.df, each) for each in law.means])
        if controls and all(each.form in Form.STEP_UP | Form.SINGLE_STEP for each in procedures):
            null = is_null(law.means, sides)
            # Of one-sided nulls, those nearest to 0 are rejected most.
            left_out = (null & (np.arange(len(null)) == np.lexsort([law.sizes, law.means, null])[-1]))[
                :, None
            ]
        arrays = law.sizes[:, None], law.means[:, None], law.loadings, tables, left_out
        return CountedGroups(float(model.n), *arrays, law.iid, sides, model.has_loss)

    def factors(self, draws: Draws) -> Array:
        """Plain draws of the common factors, shaped (factors, lanes)."""
        return gaussian.precise_cutoff(
            draws.part(NOISE_PART).at(0, self.loadings.shape[1]).uniform(), sides=1
        )

    def given(self, factors: Array) -> Conditional:
        spreads = jnp.sqrt(jnp.maximum(1 - (self.loadings**2).sum(1, keepdims=True), _LEAST_SPREAD**2))
        return Conditional(
            self.means, (self.loadings[:, :, None] * factors[None]).sum(1), spreads, self.tables
        )

    def drawn_sizes(self, draws: Draws) -> Array:
        if not self.iid:
            return jnp.broadcast_to(self.sizes, (len(self.sizes), draws.lanes))
        later = jnp.append(lax.cumsum(self.sizes[:, 0], reverse=True)[1:], 0)

        def draw(left: Array, group: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            odds = (jnp.full_like(left, each) for each in group[1:])
            size = binomial(draws.part(MEAN_PART).at(group[0], 1).uniform, left, *odds)
            return left - size, size[0]

        return lax.scan(
            draw, jnp.full((1, draws.lanes), self.n), (jnp.arange(len(later)), self.sizes[:, 0], later)
        )[1]


class _LeftOut(NamedTuple):
    """One null: a mark on its group, its z-score and its error."""

    marks: Array
    z: Array
    error: Array

    @staticmethod
    def of(law: Conditional, marks: Array, draws: Draws) -> "_LeftOut":
        noise = draws.part(NULL_PART).at(0, 1).uniform()
        error = (marks * (law.shifts + law.spreads * gaussian.precise_cutoff(noise, sides=1))).sum(0)
        return _LeftOut(marks, jnp.where(marks.any(0), (marks * law.means).sum(0) + error, jnp.nan), error)


def run_counts(
    groups: CountedGroups,
    families: Sequence[Any],
    scoring: Scoring,
    factors: Array,
    draws: Draws,
    table: Table | None,
) -> tuple[list[dict[str, Array]], Drawn]:
    """The totals of each family, and what was drawn for them."""
    law, sizes, sides = groups.given(factors), groups.drawn_sizes(draws), groups.sides
    null = is_null(groups.means, sides)
    left_out = None if groups.left_out is None else _LeftOut.of(law, groups.left_out & (sizes > 0), draws)
    counted = sizes if left_out is None else sizes - left_out.marks
    none, infinite = jnp.zeros_like(sizes), jnp.full(draws.lanes, jnp.inf)
    top = Knot(infinite, none, none, none if table and groups.has_loss else None)
    whole_loss = None if top.kept_losses is None else law.shifts**2 + law.spreads**2
    bottom = Knot(-infinite if sides == 1 else jnp.zeros(draws.lanes), counted, none - 1e-300, whole_loss)
    drawn = Drawn(bottom, jnp.zeros(draws.lanes, jnp.uint32), table and table.restarted(bottom, top))
    everything = jnp.full(draws.lanes, groups.n)

    def decided(procedure: Any, drawn: Drawn, most: Array, extra: Any) -> tuple[Drawn, Knot]:
        cell = Cell(drawn)
        scores = CountedScores(groups.n, most, extra, law, top, draws.part(COUNT_PART), cell, sides)
        knot = _decision(procedure, scores)
        return cell.drawn, knot

    def run(drawn: Drawn, procedure: Any) -> tuple[Drawn, tuple[Knot, Any]]:
        if left_out is None:
            drawn, knot = decided(procedure, drawn, everything, None)
            return drawn, (knot, None)

        def with_score(state: tuple[Drawn, Array], extra: Array) -> tuple[tuple[Drawn, Array], Knot]:
            drawn, knot = decided(procedure, *state, extra)
            return (drawn, knot.counts.sum(0) + 1), knot

        # First as if its p-value were 0. It is rejected just when it reaches that threshold.
        extras = jnp.stack([infinite, gaussian.score(left_out.z, sides)])
        (drawn, _), both = lax.scan(with_score, (drawn, everything), extras)
        first, knot = (jax.tree.map(lambda each, k=k: each[k], both) for k in range(2))
        expected = (left_out.marks * sizes * chance_between(first.shares, none)).sum(0)
        return drawn, (knot, expected / (first.counts.sum(0) + 1))

    decisions = []
    for family in families:
        drawn, found = lax.scan(run, drawn, family, length=family_size(family))
        decisions.append(found)

    def totals(procedure: Any, knot: Knot, expected_share: Any) -> dict[str, Array]:
        rejected = knot.counts
        if left_out is not None:
            is_rejected = gaussian.score(left_out.z, sides) >= knot.cutoff
            rejected += left_out.marks & is_rejected[None]
        found = {
            "rejections": rejected.sum(0),
            "false_rejections": (null * rejected).sum(0),
            "non_nulls": (~null * sizes).sum(0),
        }
        if groups.has_loss:
            found["oracle_loss"] = (scoring.oracle_loss_of(groups.means) * sizes).sum(0)
            missed_loss = ((sizes - rejected) * groups.means**2).sum(0)
            found["loss"] = missed_loss + _kept_loss(procedure, knot, law, drawn.table)
        if left_out is not None:
            others = ((null & ~groups.left_out) * rejected).sum(0)
            found["false_share"] = expected_share + others / found["rejections"].clip(min=1)
            if groups.has_loss:
                error = left_out.error - procedure.shrinkage(left_out.z)
                found["loss"] += jnp.where(is_rejected, error**2, 0)
        return found

    pairs = zip(families, decisions, strict=True)
    return [map_family(lambda each: totals(*each), (family, *found)) for family, found in pairs], drawn


def _decision(procedure: Any, scores: CountedScores) -> Knot:
    """A knot that just the rejected tests reach."""
    if procedure.form is Form.PENALIZED:
        return penalized_decision(procedure, scores)
    threshold = procedure.threshold(scores, None)
    if procedure.form is Form.SINGLE_STEP:
        scores.count(threshold)
    # The other rules end on such a count.
    return scores.cell.drawn.last


def _kept_loss(procedure: Any, knot: Knot, law: Conditional, table: Table | None) -> Array:
    """The loss of the rejected tests, given the counts."""
    if table and procedure.keeps_estimates:
        return table.kept_loss(knot.cutoff)
    # This rule has not looked beyond its threshold, so the tests there are iid.
    losses = law.kept_loss(knot.cutoff, procedure.sides, procedure.shrinkage(jnp.ones(())))
    means = losses / chance_between(knot.shares, 0 * losses)
    return jnp.where(knot.counts > 0, knot.counts * means, 0).sum(0)
