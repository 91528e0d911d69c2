"""Runs a chunk block by block from Python, where part of the work is the host's.

That is a NumPy function of the user's, or a sort on a CPU, which NumPy does twenty times as fast as XLA.
"""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfdr.core.functions import name_of, takes
from jaxfdr.core.host_calls import HostCall
from jaxfdr.montecarlo.chunks import block_draws
from jaxfdr.montecarlo.kernel import Job, Totals
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.whole import Batteries
from jaxfdr.montecarlo.workers import Spreader
from jaxfdr.numerics.draws import key_for
from jaxfdr.numerics.runtime import keep_freed_memory, tuned_jit


class HostWork(NamedTuple):
    """The functions that JAX cannot compile: a model's, if any, and those of procedures and metrics."""

    model: Any
    procedures: Sequence[Any]
    metrics: Sequence[Any]


@tuned_jit
def _draw(job: Job, key: Array, first: Array, generated: Any) -> tuple[Batteries, Array]:
    draws = block_draws(job.layout, key, first)
    if generated:
        return Batteries.of_pvalues(job.array_sides, draws, *generated), jax.numpy.int32(0)
    _, stored, faults = job.run_tiles(draws, job.storage(), [])
    return job.batteries_of(stored, draws), faults


def _added(job: Job, summary: Summary, size: Array, totals: Totals, faults: Array) -> Summary:
    counted = jax.numpy.arange(job.layout.lanes) < size
    return job.summary_with(summary, totals, faults, counted)


def _decided(job: Job, batteries: Batteries, hosted: list[Array], faults: Array) -> tuple[Totals, Array, Any]:
    totals, decisions, more = job.run_arrays(batteries, hosted)
    return totals, jax.numpy.maximum(faults, more), decisions


_add, _decide, _empty = tuned_jit(_added), tuned_jit(_decided), tuned_jit(Job.empty_summary)


@tuned_jit
def _decide_and_add(job: Job, summary: Summary, size: Array, *block: Any) -> Summary:
    return _added(job, summary, size, *_decided(job, *block)[:2])


class Stages:
    """The host's side of one run, of that many replicates."""

    def __init__(self, work: HostWork, n: int, seed: int, replicates: int) -> None:
        def spreader(function: Any, sides: int = 2, evalues: bool = False) -> Spreader:
            return Spreader(
                HostCall(function, name_of(function), seed, n, sides, takes(function, "rng"), evalues),
                replicates,
                self.stopped,
            )

        keep_freed_memory()
        self.seed, self.stopped = seed, threading.Event()
        self.model = work.model and spreader(work.model.function, evalues=work.model.has_evalues)
        self.procedures = [spreader(each.function, each.sides) for each in work.procedures]
        self.metrics = {each.name: spreader(each.function) for each in work.metrics}

    def batteries(self, job: Job, block: range) -> tuple[Batteries, Array]:
        """The tests of these replicates, and any faults."""
        generated = self.model and [_filled(each, job) for each in self.model("tests", block)]
        return _draw(job, key_for(self.seed, block.start), block.start, generated)

    def summary(self, job: Job, chunk: range) -> Summary:
        summary = _empty(job)
        for start in range(0, len(chunk), job.layout.lanes):
            summary = self._with_block(job, summary, chunk[start : start + job.layout.lanes])
        return jax.device_get(summary)

    def _with_block(self, job: Job, summary: Summary, block: range) -> Summary:
        batteries, faults = self.batteries(job, block)
        if job.sorted_sides and not job.layout.on_accelerator:
            ascending: Any = {sides: np.sort(batteries.pvalues[sides]) for sides in job.sorted_sides}
            batteries = dataclasses.replace(batteries, ascending=ascending)
        hosted = [
            _filled(each("rejections", block, np.asarray(batteries.pvalues[each.call.sides]))[0], job)
            for each in self.procedures
        ]
        if not self.metrics:
            return _decide_and_add(job, summary, len(block), batteries, hosted, faults)
        totals, faults, decisions = jax.device_get(_decide(job, batteries, hosted, faults))
        for name, metric in self.metrics.items():
            totals[name] = np.stack(
                [_filled(metric("values", block, *each)[0], job) for each in zip(*decisions, strict=True)]
            )
        return _add(job, summary, len(block), totals, faults)


def _filled(rows: np.ndarray, job: Job) -> np.ndarray:
    """A short last block gets copies of its last replicate, which are not counted."""
    missing = job.layout.lanes - len(rows)
    return np.concatenate([rows, rows[-1:].repeat(missing, 0)]) if missing else rows
