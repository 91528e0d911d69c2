"""What compiled code does with one block of replicates: draws it, decides, and adds it to a summary."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxfdr.core.metrics import OfDecisions, Scoring, Term
from jaxfdr.montecarlo.controls import Controls
from jaxfdr.montecarlo.dense import ModelRun, map_family, run_dense
from jaxfdr.montecarlo.interactive import run_interactive
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.moments import Histogram, Moments, Summary
from jaxfdr.montecarlo.stored import StoredTests, threshold_totals
from jaxfdr.montecarlo.strata import SERIES, series_sums, stratified_normals
from jaxfdr.montecarlo.tail import Tail, fill_tail
from jaxfdr.montecarlo.tally import Scorer, outcome_of
from jaxfdr.montecarlo.whole import Batteries, decide, tallied
from jaxfdr.numerics.draws import NOISE_PART, Draws
from jaxfdr.procedures.base import Stream

#: Sums over the tests by name, each shaped (procedures, lanes).
Totals = dict[str, Array]


class Job(eqx.Module):
    """All that a chunk needs. Procedures of one class are stacked into a family, which compiles once.

    Each replicate gives every procedure a value for each of `columns`, from the `counted` totals.
    `streams` and `batteries` work on tiles. `whole` takes each replicate as one array, of the compiled
    length `array_size`, and so do the `hosted` procedures, whose decisions come from outside.
    """

    model: Any
    streams: tuple[Stream, ...]
    batteries: tuple[Any, ...]
    whole: tuple[Any, ...]
    hosted: tuple[Any, ...]
    tail: Tail | None
    scoring: Scoring
    controls: Controls
    layout: Layout = eqx.field(static=True)
    procedure_count: int = eqx.field(static=True)
    counted: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[Term, ...] = eqx.field(static=True)
    array_size: int = eqx.field(static=True)
    sorted_sides: tuple[int, ...] = eqx.field(static=True)
    stratified_factors: int = eqx.field(static=True)
    keeps_histogram: bool = eqx.field(static=True, default=False)

    def strata(self, draws: Draws) -> tuple[Any, Any]:
        """The block's common factors and each replicate's weight, if they are stratified."""
        if not self.stratified_factors:
            return None, None
        return stratified_normals(draws.part(NOISE_PART), self.stratified_factors)

    def tables(self) -> list[Any]:
        """What each family of batteries works out once for the whole chunk."""
        sizes = jnp.asarray(self.model.n, float), self.layout.capacity + self.layout.rows
        return [map_family(lambda each: each.cutoff_tables(*sizes), family) for family in self.batteries]

    def storage(self) -> StoredTests | None:
        """Effects that are the same in every replicate are written here, once for the whole chunk."""
        rows = self.layout.stored_tiles * self.layout.rows
        if not rows:
            return None
        if not (self.model.is_shared() and (self.tail is None or self.tail.signals.cdf is None)):
            return StoredTests.blank(self.model, self.layout, None)
        # Such effects take no random numbers, so any key will do.
        whole = Draws(jnp.zeros(2, jnp.uint32), jnp.zeros(1, jnp.uint32), jnp.int64(0), rows)
        length = self.model.n if self.tail is None else self.tail.signals.fewest
        tile, _ = ModelRun.start(self.model, whole).next_tile(self.model, whole, length)
        return StoredTests.blank(self.model, self.layout, tile.effects)

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.scoring, self.layout, self.counted, self.controls)

    @property
    def array_sides(self) -> set[int]:
        return {each.sides for each in (*self.whole, *self.hosted)}

    def run_tiles(self, draws: Draws, stored: Any, tables: list[Any]) -> tuple[list[Totals], Any, Array]:
        """Draws a block: the totals of the families that work on tiles, the stored tests, and any faults."""
        totals, faults = [], jnp.int32(0)
        stored = stored and stored.cleared()
        if self.model.is_interactive:
            totals = run_interactive(self.model, self.array_size, self.streams, draws, self.scorer)
        elif self.tail is None:
            stored, totals, faults = run_dense(
                self.model, self.streams, draws, stored, self.scorer, self.strata(draws)[0]
            )
        else:
            stored = fill_tail(self.model, self.tail, draws, stored, self.layout)
        for family in zip(self.batteries, tables, strict=True):
            totals.append(
                map_family(
                    lambda each: threshold_totals(each[0], each[1], stored, self.model.n, self.scorer), family
                )
            )
        return totals, stored, faults

    def batteries_of(self, stored: StoredTests, draws: Draws) -> Batteries:
        return Batteries.of_tiles(stored.tiles, self.array_size, self.array_sides, draws, self.model)

    def run_arrays(self, batteries: Batteries, hosted: Sequence[Array] = ()) -> tuple[Totals, Any, Array]:
        """The totals of the other procedures, their (rejected, is_null), and any faults."""
        ascending = {sides: jnp.sort(batteries.pvalues[sides]) for sides in self.sorted_sides}
        batteries = dataclasses.replace(batteries, ascending=ascending | batteries.ascending)

        def scored(procedure: Any, rejected: Array, estimates: Any, faults: Array) -> Any:
            totals = tallied(procedure, batteries, rejected, estimates, self.scorer)
            nulls = batteries.nulls(procedure.sides)
            for term in self.scoring.decision_terms:
                if term.compiles:
                    totals[term.name] = jax.vmap(term.function)(rejected, nulls).astype(float)
            return totals, (rejected, nulls), faults

        found = [
            map_family(lambda each: scored(each, *decide(each, batteries)), family) for family in self.whole
        ]
        for procedure, rejected in zip(self.hosted, hosted, strict=True):
            found.append(
                jax.tree.map(
                    lambda each: each[None],
                    scored(procedure, rejected, None, jnp.zeros(len(rejected), jnp.int32)),
                )
            )
        totals, decisions, faults = joined(found)
        return totals, decisions, faults.max(0)

    def empty_summary(self) -> Summary:
        histogram = Histogram.empty(self.procedure_count) if self.keeps_histogram else None
        size = self.procedure_count * len(self.columns)
        series = jnp.zeros((SERIES, size + 1)) if self.stratified_factors else None
        return Summary(Moments.empty(size), histogram, jnp.int32(0), series)

    def values(self, totals: Totals) -> Array:
        """Every column of every procedure, with a value for each lane."""
        outcome = outcome_of(totals, self.model.n)
        names = (term.name if isinstance(term, OfDecisions) else term for term in self.columns)
        columns = [totals[name] if name in totals else outcome.value_of(name) for name in names]
        return jnp.stack(columns, 1, dtype=float).reshape(-1, self.layout.lanes)

    def summary_with(
        self, summary: Summary, totals: Totals, faults: Array, counted: Array, draws: Any = None
    ) -> Summary:
        """Adds the replicates of a block that are `counted`. Only a stratified job needs their `draws`."""
        values, series = self.values(totals), summary.series
        moments = summary.moments.including(values, counted)
        shares = outcome_of(totals, self.model.n).false_share
        histogram = summary.histogram and summary.histogram.including(shares, counted)
        if (weights := self.strata(draws)[1]) is not None:
            series += series_sums(values, weights * counted, draws.replicates)
        return Summary(moments, histogram, jnp.maximum(summary.fault, (faults * counted).max()), series)


def joined(families: list[Any]) -> Any:
    """The results of all procedures, from those of each family."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *families)
