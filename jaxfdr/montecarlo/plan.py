"""Turns a chosen path into a job: stacks the procedures, and sizes the blocks and chunks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.core.metrics import Scoring
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.base import Model
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.montecarlo.chunks import summarise_chunk
from jaxfdr.montecarlo.controls import Controls
from jaxfdr.montecarlo.counts.chunk import count_chunk
from jaxfdr.montecarlo.counts.cost import needs_table
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.layout import (
    LONGEST_ORDERED_CHUNK,
    Demand,
    Layout,
    choose_layout,
    counting_layout,
    interactive_layout,
    staged_layout,
)
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.staged import HostWork
from jaxfdr.montecarlo.tail import Tail
from jaxfdr.procedures.base import Form, Procedure

_CPU_CHUNK_TESTS = 1 << 23
_PYTHON_CALL_TESTS = 4096  # what a call of a short function costs


class Path(NamedTuple):
    """The model to draw from, the tail to draw after it if any, and the reason, for people.

    With `on_arrays`, every procedure takes each replicate as one array, and not only those that must.
    """

    source: Any
    tail: tuple[Tail, Demand] | None
    why: str
    on_arrays: bool = False
    sorted_sides: tuple[int, ...] = ()
    #: On the counts path, whose source is a `CountedGroups`: a replicate's cost in tests.
    counting_cost: int = 0
    stratified_factors: int = 0


class Plan(NamedTuple):
    """A job, a chunk's replicates, a replicate's cost in tests, and the caller's index of each procedure."""

    job: Job
    chunk_size: int
    tests: int
    order: list[int]
    why: str
    host_work: HostWork | None
    method: str

    @property
    def block_bytes(self) -> int:
        """About the memory that one launch takes."""
        layout = self.job.layout
        return layout.lanes * (12 * layout.capacity + 64 * (layout.rows + self.job.array_size))

    @property
    def kernel(self) -> Callable[..., Summary]:
        return count_chunk if self.method == "counts" else summarise_chunk


def _families(procedures: Sequence[Procedure], forms: Form) -> tuple[tuple[Any, ...], list[int]]:
    """The procedures of these forms, with those of one class stacked; and their indices in that order."""
    members: dict[Any, list[int]] = {}
    for index, procedure in enumerate(procedures):
        if procedure.form in forms:
            leaves, structure = jax.tree.flatten(procedure)
            members.setdefault((structure, *map(np.shape, leaves)) if leaves else index, []).append(index)
    stacked = tuple(
        jax.tree.map(lambda *leaves: np.stack(leaves), *(procedures[i] for i in indices))
        for indices in members.values()
    )
    return stacked, [index for indices in members.values() for index in indices]


def make_plan(
    model: Any,
    procedures: Sequence[Any],
    scoring: Scoring,
    path: Path,
    controls: Controls,
    replicates: int,
    device: Any,
) -> Plan:
    n = model.n
    procedures = [each.for_length(n) if each.form in Form.SEQUENTIAL else each for each in procedures]
    on_tiles = Form(0) if path.on_arrays else Form.SEQUENTIAL | Form.THRESHOLD
    parts = on_tiles & Form.SEQUENTIAL, on_tiles & Form.THRESHOLD, ~(on_tiles | Form.HOST)
    (streams, batteries, whole), orders = zip(*(_families(procedures, forms) for forms in parts), strict=True)
    hosted = {index: each for index, each in enumerate(procedures) if each.form is Form.HOST}
    work = HostWork(
        model if model.is_hosted else None,
        list(hosted.values()),
        [term for term in scoring.decision_terms if not term.compiles],
    )
    is_staged = any(work) or (bool(path.sorted_sides) and device.platform == "cpu")
    array_size = n if model.is_interactive or whole or hosted else 0
    dense = Demand(
        n, 0, n if batteries or array_size else 0, bool(streams), any(each.broadcasts for each in streams)
    )
    tail, demand = path.tail or (None, dense)
    if model.is_interactive:
        layout = interactive_layout(model.working_size, device)
        cost = 8 * (model.working_size + 100 * n)
    elif cost := path.counting_cost:
        passes = len(procedures) * needs_table(procedures)
        layout = counting_layout(len(path.source.sizes), passes, replicates, device)
        layout = layout._replace(by_factor=path.source.loadings.size > 0 and not layout.on_accelerator)
    else:
        demand = demand._replace(is_drawn_at_once=_is_drawn_at_once(path.source))
        layout = staged_layout(n, device) if is_staged else choose_layout(n, demand, replicates, device)
        # Only rules that pass over their tests again and again make a block wait.
        waits = any(each.form in Form.THRESHOLD & ~Form.SINGLE_STEP for each in procedures)
        if waits and path.stratified_factors and not is_staged:
            layout = layout.ordered_by_factor()
        is_plain = model.is_additive and not (streams or array_size)
        cost = max(demand.stored, demand.tests, layout.rows) * (1 if is_plain else 4)
        cost += _PYTHON_CALL_TESTS * any(work)
    terms = dict.fromkeys(term for each in scoring.metrics(1, model.has_loss).values() for term in each.terms)
    # Fixed means settle two of the totals, which need counting only for a function that might read them.
    means_are_fixed = model.mean_law is MeanLaw.GROUPS and not any(map(callable, terms))
    left_out = {"non_nulls", "oracle_loss"} if means_are_fixed else set()
    totals = (
        "rejections",
        "false_rejections",
        "non_nulls",
        *(("loss", "oracle_loss") if model.has_loss else ()),
    )
    counted = tuple(name for name in totals if name not in left_out)
    if any("sign_errors" in each.reads for each in scoring.added):
        counted += ("sign_errors",)
    columns = tuple(term for term in terms if term not in left_out) + controls.columns
    # Compiled code never calls the host's functions, so it need not be compiled again for each.
    source = dataclasses.replace(model, function=np.isnan) if model.is_hosted else path.source
    blanks = tuple(dataclasses.replace(each, function=np.isnan) for each in hosted.values())
    traced = with_array_leaves((source, streams, batteries, whole, blanks, tail, scoring))
    statics = (
        layout,
        len(procedures),
        counted,
        columns,
        array_size,
        path.sorted_sides,
        path.stratified_factors,
    )
    job = Job(*traced, controls, *statics)  # type: ignore[call-arg]
    method = "counts" if path.counting_cost else "tail" if tail else "dense"
    order = [index for indices in (*orders, hosted) for index in indices]
    chunk_size = _chunk_size(cost, layout)
    if layout.by_factor or (path.counting_cost and not layout.one_block):
        chunk_size = min(chunk_size, LONGEST_ORDERED_CHUNK)
    return Plan(job, chunk_size, cost, order, path.why, work if is_staged else None, method)


def _is_drawn_at_once(model: Any) -> bool:
    if not isinstance(model, Model):
        return False
    return model.noise.has_one_factor and (model.is_shared() or model.mean_law is MeanLaw.IID)


def _chunk_size(cost: int, layout: Layout) -> int:
    """A power of two, so that no chunk straddles a change of key; never a matter of the core count."""
    if layout.one_block:
        return layout.lanes
    return max(layout.lanes, min(1 << (_CPU_CHUNK_TESTS // cost).bit_length(), _CPU_CHUNK_TESTS >> 4))
