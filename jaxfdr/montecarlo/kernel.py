"""The compiled program: runs a chunk of replicates, block by block, and reduces it to moments."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.draws import Draws
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model
from jaxfdr.montecarlo.dense import run_dense
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.moments import Moments
from jaxfdr.montecarlo.sheet import Sheet, judge
from jaxfdr.montecarlo.tail import Tail, fill_tail
from jaxfdr.montecarlo.tally import Scorer
from jaxfdr.procedures.base import Stream, Thresholding
from jaxfdr.runtime import tuned_jit


class Job(eqx.Module):
    """All that a chunk needs. Procedures of one form are stacked into a family, which compiles once."""

    model: Model
    streams: tuple[Stream, ...]
    batteries: tuple[Thresholding, ...]
    tail: Tail | None
    scoring: Scoring
    layout: Layout = eqx.field(static=True)
    procedure_count: int = eqx.field(static=True)
    random_means: bool = eqx.field(static=True)


def _run_block(job: Job, draws: Draws, sheet: Sheet) -> tuple[Array, Sheet, Array]:
    scorer = Scorer(job.scoring, job.layout, job.random_means)
    if job.tail is None:
        sheet, outcomes, underflowed = run_dense(job.model, job.streams, draws, sheet, scorer)
    else:
        sheet, outcomes, underflowed = fill_tail(job.model, job.tail, draws, sheet), [], jnp.array(False)
    n = jnp.asarray(job.model.n)
    for family in job.batteries:
        outcomes.append(lax.map(lambda procedure: judge(procedure, sheet, n, scorer), family))
    return jnp.concatenate(outcomes).reshape(-1, job.layout.lanes), sheet, underflowed


def chunk_moments(job: Job, key: Array, first: Array, size: Array) -> tuple[Moments, Array]:
    """The moments of `size` replicates from `first` on, streams before batteries, and an underflow flag."""
    lanes = job.layout.lanes
    shared_means = job.model.is_shared() and (job.tail is None or job.tail.count_cdf is None)

    def add_block(block: Array, carry: tuple[Moments, Sheet, Array]) -> Any:
        moments, sheet, underflowed = carry
        offsets = block * lanes + jnp.arange(lanes)
        replicates = (first + offsets).astype(jnp.uint32)
        draws = Draws(key, replicates, jnp.int64(0), job.layout.rows, job.layout.unroll)
        outcomes, sheet, flag = _run_block(job, draws, sheet.cleared())
        return moments.merged(Moments.of(outcomes, offsets < size)), sheet, underflowed | flag

    start = (
        Moments.empty(job.procedure_count * len(Outcome._fields)),
        Sheet.blank(job.layout, shared_means),
        jnp.array(False),
    )
    moments, _, underflowed = lax.fori_loop(0, (size + lanes - 1) // lanes, add_block, start)
    return moments, underflowed


compiled_chunk_moments = tuned_jit()(chunk_moments)
