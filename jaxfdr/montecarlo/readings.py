"""The kernel behind `curves`: a stream's outcome so far, at several times."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core.metrics import is_null
from jaxfdr.montecarlo.chunks import fold_blocks
from jaxfdr.montecarlo.dense import (
    ModelRun,
    across_lanes,
    first_states,
    unresolved_fault,
    verdict,
)
from jaxfdr.montecarlo.evalues import stream_and_pvalues
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.moments import Moments, Summary
from jaxfdr.montecarlo.tally import outcome_of
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import Draws
from jaxfdr.procedures.base import Stream

_TOTALS = ("wealth", "rejections", "false_rejections", "non_nulls")


class _Progress(NamedTuple):
    """Streams part of the way through. `counts` and each of the `readings` follow `_TOTALS`."""

    state: Any
    counts: Array
    readings: Array
    taken: Array
    unresolved: Array


def summarise_readings(job: Job, key: Array, first: Array, size: Array, times: Array) -> Summary:
    """The moments of the job's columns at each time, for its one stream."""
    layout = job.layout
    stream = jax.tree.map(lambda leaf: leaf[0], job.streams[0])

    def add_test(stream: Any, before: _Progress, test: tuple[Array, Array, Array]) -> tuple[_Progress, None]:
        position, pvalue, null = test
        state, (level, rejected) = across_lanes(stream, stream.step)(before.state, pvalue)
        counts = before.counts + jnp.stack(jnp.broadcast_arrays(rejected, rejected & null, ~null))
        reading = jnp.vstack([across_lanes(stream, stream.wealth)(state), counts])
        # Each test overwrites the reading of the next time, so the test at that time has the last word.
        readings = lax.dynamic_update_index_in_dim(before.readings, reading, before.taken, 0)
        taken = before.taken + (position + 1 == times[jnp.minimum(before.taken, len(times) - 1)])
        unresolved = before.unresolved | ~(verdict(level, rejected) > -jnp.inf)
        return _Progress(state, counts, readings, taken, unresolved), None

    def add_block(summary: Summary, draws: Draws, counted: Array) -> Summary:
        def add_tile(index: Array, carry: tuple[ModelRun, _Progress]) -> tuple[ModelRun, _Progress]:
            run, progress = carry
            here = draws.at(index * layout.rows, layout.rows)
            tile, run = run.next_tile(job.model, here, job.model.n)
            running, pvalues = stream_and_pvalues(stream, tile, gaussian.fast_pvalue(tile.z, stream.sides))
            tests = here.positions[:, 0], pvalues, is_null(tile.effects, stream.sides)
            return run, layout.kernel(partial(here.scan, partial(add_test, running)))(progress, tests)[0]

        readings = jnp.zeros((len(times) + 1, len(_TOTALS), layout.lanes))
        start = _Progress(
            first_states(stream, layout.lanes),
            readings[0, 1:],
            readings,
            jnp.int64(0),
            jnp.zeros_like(counted),
        )
        run, end = lax.fori_loop(
            0, layout.test_tiles(job.model.n), add_tile, (ModelRun.start(job.model, draws), start)
        )
        faults = jnp.maximum(run.fault(job.model), unresolved_fault(stream, end.unresolved))
        return _including(summary, job, times, end.readings[:-1].swapaxes(0, 1), faults, counted)

    return fold_blocks(add_block, _no_readings(job, times), layout, key, first, size)


def summarise_batch_readings(job: Job, key: Array, first: Array, size: Array, times: Array) -> Summary:
    """The same for a stream of batches. A batch counts from the time of its last test on."""
    rule, n = jax.tree.map(lambda leaf: leaf[0], job.whole[0]), job.array_size
    decided = jnp.where(times == n, n, times - times % rule.size)

    def after(tests: Array, values: Array, at_first: Any) -> Array:
        return jnp.where(tests[:, None] > 0, values[tests - 1].astype(float), at_first)

    def add_block(carry: tuple[Summary, Any], draws: Draws, counted: Array) -> tuple[Summary, Any]:
        _, stored, faults = job.run_tiles(draws, carry[1], [])
        batteries = job.batteries_of(stored, draws)
        pvalues, null = batteries.pvalues[rule.sides].T, batteries.nulls(rule.sides).T
        found = rule.run(pvalues, n)
        rejected = Stream.rejects(pvalues, found.cutoff)
        marks = (decided, rejected), (decided, rejected & null), (times, ~null)
        counts = (after(tests, each.cumsum(0, jnp.int32), 0) for tests, each in marks)
        readings = after(decided, found.wealth, rule.q), *counts
        return _including(carry[0], job, times, readings, faults, counted), stored

    return fold_blocks(add_block, (_no_readings(job, times), job.storage()), job.layout, key, first, size)[0]


def _no_readings(job: Job, times: Array) -> Summary:
    return Summary(Moments.empty(len(times), len(job.columns)), None, jnp.int32(0))


def _including(
    summary: Summary, job: Job, times: Array, readings: Any, faults: Array, counted: Array
) -> Summary:
    """Adds a block, whose `readings` follow `_TOTALS` and are shaped (times, lanes)."""
    totals = dict(zip(_TOTALS, readings, strict=True))
    outcome = outcome_of(totals, times[:, None])
    values = jnp.stack(
        [totals[term] if term in totals else outcome.value_of(term) for term in job.columns], 1
    )
    moments = summary.moments.including(values, counted)
    return Summary(moments, None, jnp.maximum(summary.fault, (faults * counted).max()))
