"""The compiled program: runs a chunk of replicates, block by block, and reduces it to a summary."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.draws import Draws, tile_count
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.regression import Regression
from jaxfdr.montecarlo.controls import ConditionalRisk, LeaveOneOut
from jaxfdr.montecarlo.dense import map_family, narrow_means, run_dense
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.moments import Histogram, Moments, Summary
from jaxfdr.montecarlo.regression import run_regressions
from jaxfdr.montecarlo.sheet import Sheet, judge, judge_whole
from jaxfdr.montecarlo.tail import Tail, fill_tail
from jaxfdr.montecarlo.tally import Scorer
from jaxfdr.procedures.base import Battery, Stream, Thresholding


class Job(eqx.Module):
    """All that a chunk needs. Procedures of one form are stacked into a family, which compiles once.

    `array_size` is n if a regression or a battery takes its tests as one array, of a compiled shape.
    """

    model: Model
    streams: tuple[Stream, ...]
    batteries: tuple[Thresholding | Battery, ...]
    tail: Tail | None
    scoring: Scoring
    layout: Layout = eqx.field(static=True)
    procedure_count: int = eqx.field(static=True)
    random_means: bool = eqx.field(static=True)
    array_size: int = eqx.field(static=True)
    keeps_histogram: bool = eqx.field(static=True, default=False)
    controls: LeaveOneOut | ConditionalRisk | None = None

    def prepared(self) -> "Job":
        """The job with its procedures' tables worked out."""
        n = jnp.asarray(self.model.n, float)
        most = self.layout.capacity + self.layout.rows
        batteries = tuple(
            map_family(lambda each: each.prepared(n, most), family)
            if isinstance(family, Thresholding)
            else family
            for family in self.batteries
        )
        return dataclasses.replace(self, batteries=batteries)

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.scoring, self.layout, self.random_means, self.controls)

    def blank_sheet(self) -> Sheet:
        """Means that are the same in every replicate are written here, once for the whole chunk."""
        slots = self.layout.stored_tiles * self.layout.rows
        same_means = self.model.is_shared() and not self.model.responds_to_noise()
        same_count = self.tail is None or self.tail.signals.cdf is None
        if not (slots and same_means and same_count):
            return Sheet.blank(self.layout, None)
        # Such means take no random numbers, so any key will do.
        whole = Draws(jnp.zeros(2, jnp.uint32), jnp.zeros(1, jnp.uint32), jnp.int64(0), slots)
        means, _ = self.model.draw(whole, self.model.init(whole))
        length = self.model.n if self.tail is None else self.tail.signals.fewest
        return Sheet.blank(self.layout, narrow_means(self.model, means, whole.positions < length))

    def run_block(self, draws: Draws, sheet: Sheet) -> tuple[Array, Sheet, Array]:
        """Outcomes shaped (procedures, fields, lanes), streams first; the sheet; and any faults."""
        scorer = self.scorer
        if isinstance(self.model, Regression):
            selections = run_regressions(self.model, self.array_size, self.streams, draws, scorer)
            return selections, sheet, jnp.int32(0)
        if self.tail is None:
            sheet, outcomes, faults = run_dense(self.model, self.streams, draws, sheet, scorer)
        else:
            sheet = fill_tail(self.model, self.tail, draws, sheet, self.layout)
            outcomes, faults = [], jnp.int32(0)

        def judged(procedure: Thresholding | Battery) -> tuple[Array, Array]:
            if isinstance(procedure, Battery):
                return judge_whole(procedure, sheet, self.array_size, scorer)
            return judge(procedure, sheet, jnp.asarray(self.model.n), scorer), jnp.int32(0)

        for family in self.batteries:
            more, refusals = map_family(judged, family)
            outcomes.append(more)
            faults = jnp.maximum(faults, refusals.max(0))
        return jnp.concatenate(outcomes), sheet, faults


def fold_blocks(
    add_block: Callable[[Any, Draws, Array], Any],
    start: Any,
    layout: Layout,
    key: Array,
    first: Array,
    size: Array,
) -> Any:
    """Folds over the blocks of a chunk. `add_block` also gets a mask of the lanes that count."""

    def visit(block: Array | int, carry: Any) -> Any:
        offsets = block * layout.lanes + jnp.arange(layout.lanes)
        draws = Draws(key, (first + offsets).astype(jnp.uint32), jnp.int64(0), layout.rows, layout.unroll)
        return add_block(carry, draws, offsets < size)

    if layout.one_block:
        return visit(0, start)
    return lax.fori_loop(0, tile_count(size, layout.lanes), visit, start)


def summarise_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """The summary of `size` replicates from `first` on."""
    job = job.prepared()
    fields = job.scorer.counted_fields()

    def add_block(carry: tuple[Summary, Sheet], draws: Draws, counted: Array) -> tuple[Summary, Sheet]:
        (moments, histogram, fault), sheet = carry
        outcomes, sheet, faults = job.run_block(draws, sheet.cleared())
        values = jnp.stack([outcomes[:, field] for field in np.flatnonzero(fields)], axis=1)
        moments = moments.merged(Moments.of(values.reshape(-1, draws.lanes), counted))
        if histogram is not None:
            histogram = histogram.including(Outcome(*outcomes.swapaxes(0, 1)).false_share, counted)
        return Summary(moments, histogram, jnp.maximum(fault, (faults * counted).max())), sheet

    histogram = Histogram.empty(job.procedure_count) if job.keeps_histogram else None
    empty = Summary(Moments.empty(job.procedure_count * fields.sum()), histogram, jnp.int32(0))
    summary, _ = fold_blocks(add_block, (empty, job.blank_sheet()), job.layout, key, first, size)
    return summary._replace(moments=summary.moments.spread_out(np.tile(fields, job.procedure_count)))
