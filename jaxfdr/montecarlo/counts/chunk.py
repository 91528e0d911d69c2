"""Runs a chunk of replicates on the counts path."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfdr.montecarlo.counts.block import run_counts
from jaxfdr.montecarlo.counts.knots import Table
from jaxfdr.montecarlo.counts.scores import MOST_STEPS
from jaxfdr.montecarlo.faults import OUT_OF_ROOM, fault
from jaxfdr.montecarlo.kernel import Job, fold_blocks, joined
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.strata import SERIES, series_sums
from jaxfdr.numerics.draws import Draws


def count_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """The summary of `size` replicates from `first` on. The job's model is a `CountedGroups`."""
    groups, layout = job.model, job.layout
    # Quantiles need replicates of equal weight.
    stratified = groups.is_stratified and not job.keeps_histogram

    def add_block(carry: tuple[Summary, Any], draws: Draws, counted: Array) -> tuple[Summary, Any]:
        summary, table = carry
        factors, weights = groups.factors(draws, stratified)
        families, drawn = run_counts(groups, job.batteries, job.scoring, factors, draws, table)
        faults = fault(f"A rule did not settle within {MOST_STEPS:,} counts.", drawn.steps >= MOST_STEPS)
        if drawn.table:
            faults = faults.clip(min=OUT_OF_ROOM * drawn.table.overflowed)
        totals = joined(families)
        summary = job.summary_with(summary, totals, faults, counted)
        if stratified:
            sums = series_sums(job.values(totals), weights * counted, draws.replicates)
            summary = summary._replace(series=summary.series + sums)
        return summary, drawn.table

    table = (
        Table.blank(layout.capacity, layout.rows, layout.lanes, groups.has_loss) if layout.capacity else None
    )
    summary = job.empty_summary()
    if stratified:
        summary = summary._replace(series=jnp.zeros((SERIES, len(summary.moments.sums) + 1)))
    return fold_blocks(add_block, (summary, table), layout, key, first, size)[0]
