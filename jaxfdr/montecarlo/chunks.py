"""The compiled program: runs a chunk of replicates, block by block, and reduces it to a summary."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.kernel import Job, joined
from jaxfdr.montecarlo.layout import LONGEST_ORDERED_CHUNK, Layout
from jaxfdr.montecarlo.moments import LaneMoments, Summary
from jaxfdr.numerics.draws import Draws, tile_count
from jaxfdr.numerics.unpaired import UnpairedDraws

_MOST_BY_LANE = 64  # variables, past which a matrix product is faster


def block_draws(layout: Layout, key: Array, first: Array) -> Draws:
    """The first tile of the block that starts at replicate `first`."""
    replicates = (first + jnp.arange(layout.lanes)).astype(jnp.uint32)
    kind = UnpairedDraws if layout.fused else Draws
    return kind(key, replicates, jnp.int64(0), layout.rows, layout.unroll)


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
        done = block * layout.lanes
        return add_block(
            carry, block_draws(layout, key, first + done), done + jnp.arange(layout.lanes) < size
        )

    if layout.one_block:
        return visit(0, start)
    return lax.fori_loop(0, tile_count(size, layout.lanes), visit, start)


def _ordered(shift: Callable[[Draws], Array], key: Array, first: Array, size: Array) -> Array:
    """The chunk's replicates, in the order of the `shift` that common factors give their tests.

    A block waits for its slowest replicate, and near some values of the factors one takes 100 times as long.
    """
    places = jnp.arange(LONGEST_ORDERED_CHUNK, dtype=jnp.uint32)
    first = first.astype(jnp.uint32)
    shifts = shift(Draws(key, first + places, jnp.int64(0), 0))
    last = (1 << 31) // LONGEST_ORDERED_CHUNK - 1
    ranks = jnp.where(places < size, (4096 * (shifts + 16)).clip(0, last - 1), last).astype(jnp.uint32)
    return first + jnp.sort(ranks * LONGEST_ORDERED_CHUNK + places, stable=False) % LONGEST_ORDERED_CHUNK


def summarise_blocks(
    job: Job,
    prepare: Callable[[], tuple[Callable[..., Any], Any]],
    shift: Callable[[Draws], Array] | None,
    key: Array,
    first: Array,
    size: Array,
) -> Summary:
    """The summary of `size` replicates from `first` on.

    `prepare()` gives `run` and some storage, and `run(draws, storage)` a block's totals, its faults and the
    storage for the next.
    """
    layout = job.layout
    order = _ordered(shift, key, first, size) if layout.by_factor and shift else None

    def summarise() -> Summary:
        (run, storage), empty = prepare(), job.empty_summary()
        variables = len(empty.moments.sums)
        by_lane = variables <= _MOST_BY_LANE and not layout.on_accelerator
        if by_lane:
            empty = empty._replace(moments=LaneMoments.empty(variables, layout.lanes))

        def add_block(carry: tuple[Summary, Any], draws: Draws, counted: Array) -> tuple[Summary, Any]:
            if order is not None:
                places = draws.replicates - first.astype(jnp.uint32)
                draws = dataclasses.replace(draws, replicates=order[places])
            totals, faults, storage = run(draws, carry[1])
            return job.summary_with(carry[0], joined(totals), faults, counted, draws), storage

        summary, _ = fold_blocks(add_block, (empty, storage), layout, key, first, size)
        return summary._replace(moments=summary.moments.total()) if by_lane else summary

    return layout.kernel(summarise)()


def summarise_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """`summarise_blocks` on the paths that draw tests."""

    def run(tables: list[Any], draws: Draws, stored: Any) -> tuple[list[Any], Array, Any]:
        totals, stored, faults = job.run_tiles(draws, stored, tables)
        if job.whole:
            more, _, refusals = job.run_arrays(job.batteries_of(stored, draws))
            totals, faults = [*totals, more], jnp.maximum(faults, refusals)
        return totals, faults, stored

    def prepare() -> tuple[Callable[..., Any], Any]:
        return functools.partial(run, job.tables()), job.storage()

    def first_factor(draws: Draws) -> Any:
        return job.strata(draws)[0][0]

    return summarise_blocks(job, prepare, first_factor if job.stratified_factors else None, key, first, size)
