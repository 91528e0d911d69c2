"""Runs a chunk of replicates on the counts path."""

from typing import Any

from jax import Array

from jaxfdr.montecarlo.chunks import summarise_blocks
from jaxfdr.montecarlo.counts.block import run_counts
from jaxfdr.montecarlo.counts.knots import Table
from jaxfdr.montecarlo.counts.scores import MOST_STEPS
from jaxfdr.montecarlo.faults import OUT_OF_ROOM, fault
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.numerics.draws import Draws


def _factors(job: Job, draws: Draws) -> Array:
    stratified, _ = job.strata(draws)
    return job.model.factors(draws) if stratified is None else stratified


def count_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """The summary of `size` replicates from `first` on. The job's model is a `CountedGroups`."""
    groups, layout = job.model, job.layout

    def run(draws: Draws, table: Any) -> tuple[list[Any], Array, Any]:
        families, drawn = run_counts(groups, job.batteries, job.scoring, _factors(job, draws), draws, table)
        faults = fault(f"A rule did not settle within {MOST_STEPS:,} counts.", drawn.steps >= MOST_STEPS)
        if drawn.table:
            faults = faults.clip(min=OUT_OF_ROOM * drawn.table.overflowed)
        return families, faults, drawn.table

    def prepare() -> tuple[Any, Table | None]:
        shape = layout.capacity, layout.rows, layout.lanes
        return run, Table.blank(*shape, groups.has_loss) if layout.capacity else None

    def shift_of_largest_group(draws: Draws) -> Array:
        factors = _factors(job, draws)
        return groups.loadings[groups.sizes.argmax()] @ factors + 1e-3 * factors[0]

    return summarise_blocks(job, prepare, shift_of_largest_group, key, first, size)
