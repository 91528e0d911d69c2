"""Runs a chunk of replicates on the counts path."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfdr.montecarlo.counts.block import run_counts
from jaxfdr.montecarlo.counts.knots import Table
from jaxfdr.montecarlo.counts.scores import MOST_STEPS
from jaxfdr.montecarlo.faults import OUT_OF_ROOM, fault
from jaxfdr.montecarlo.kernel import Job, fold_blocks, joined
from jaxfdr.montecarlo.layout import LONGEST_COUNTED_CHUNK
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.numerics.draws import Draws


def _factors(job: Job, draws: Draws) -> Array:
    stratified, _ = job.strata(draws)
    return job.model.factors(draws) if stratified is None else stratified


def _by_factor(job: Job, key: Array, first: Array, size: Array) -> Array:
    """The chunk's replicates, in the order of the largest group's shift.

    A block waits for its slowest replicate, and near some values of the factors one takes 100 times as long.
    """
    places = jnp.arange(LONGEST_COUNTED_CHUNK, dtype=jnp.uint32)
    first = first.astype(jnp.uint32)
    factors = _factors(job, Draws(key, first + places, jnp.int64(0), 0))
    shifts = job.model.loadings[job.model.sizes.argmax()] @ factors + 1e-3 * factors[0]
    last = (1 << 31) // LONGEST_COUNTED_CHUNK - 1
    ranks = jnp.where(places < size, (4096 * (shifts + 16)).clip(0, last - 1), last).astype(jnp.uint32)
    return first + jnp.sort(ranks * LONGEST_COUNTED_CHUNK + places, stable=False) % LONGEST_COUNTED_CHUNK


def count_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """The summary of `size` replicates from `first` on. The job's model is a `CountedGroups`."""
    groups, layout = job.model, job.layout
    order = _by_factor(job, key, first, size) if groups.loadings.size and not layout.on_accelerator else None

    def add_block(carry: tuple[Summary, Any], draws: Draws, counted: Array) -> tuple[Summary, Any]:
        summary, table = carry
        if order is not None:
            places = draws.replicates - first.astype(jnp.uint32)
            draws = dataclasses.replace(draws, replicates=order[places])
        families, drawn = run_counts(groups, job.batteries, job.scoring, _factors(job, draws), draws, table)
        faults = fault(f"A rule did not settle within {MOST_STEPS:,} counts.", drawn.steps >= MOST_STEPS)
        if drawn.table:
            faults = faults.clip(min=OUT_OF_ROOM * drawn.table.overflowed)
        return job.summary_with(summary, joined(families), faults, counted, draws), drawn.table

    table = (
        Table.blank(layout.capacity, layout.rows, layout.lanes, groups.has_loss) if layout.capacity else None
    )
    return fold_blocks(add_block, (job.empty_summary(), table), layout, key, first, size)[0]
