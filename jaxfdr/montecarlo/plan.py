"""Turns a chosen path into a job: stacks the procedures, and sizes the blocks and chunks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.core.metrics import Scoring
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.montecarlo.controls import Controls, NoControls
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.layout import Demand, Layout, choose_layout, interactive_layout
from jaxfdr.montecarlo.tail import Tail
from jaxfdr.procedures.base import Form, Procedure

_CPU_CHUNK_TESTS = 1 << 23


class Path(NamedTuple):
    """The model to draw from, the tail to draw after it if any, and the reason, for people."""

    source: Any
    tail: tuple[Tail, Demand] | None
    why: str


class Plan(NamedTuple):
    """A job, a chunk's replicates, a replicate's cost in tests, and the caller's index of each procedure."""

    job: Job
    chunk_size: int
    tests: int
    order: list[int]
    why: str

    @property
    def block_bytes(self) -> int:
        """About the memory that one launch takes."""
        layout = self.job.layout
        return layout.lanes * (12 * layout.capacity + 64 * (layout.rows + self.job.array_size))

    @property
    def method(self) -> str:
        return "dense" if self.job.tail is None else "tail"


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
    streams, stream_order = _families(procedures, Form.SEQUENTIAL)
    batteries, battery_order = _families(procedures, ~Form.SEQUENTIAL)
    dense = Demand(n, 0, n if batteries else 0, bool(streams), any(each.broadcasts for each in streams))
    tail, demand = path.tail or (None, dense)
    array_size = n if model.is_interactive or any(family.form is Form.WHOLE for family in batteries) else 0
    if model.is_interactive:
        layout = interactive_layout(model.working_size, device)
        cost = 8 * (model.working_size + 100 * n)
    else:
        layout = choose_layout(n, demand, replicates, device)
        cost = max(demand.stored, demand.tests, layout.rows) * (4 if streams or array_size else 1)
    terms = dict.fromkeys(term for each in scoring.metrics(1, model.has_loss).values() for term in each.terms)
    # Fixed means settle two of the totals, which need counting only for a function that might read them.
    is_settled = model.mean_law is MeanLaw.GROUPS and not any(map(callable, terms))
    left_out = {"non_nulls", "oracle_loss"} if is_settled else set()
    totals = (
        "rejections",
        "false_rejections",
        "non_nulls",
        *(("loss", "oracle_loss") if model.has_loss else ()),
    )
    counted = tuple(name for name in totals if name not in left_out)
    columns = tuple(term for term in terms if term not in left_out)
    statics = layout, len(procedures), counted, columns + controls.columns, array_size
    job = with_array_leaves(Job(path.source, streams, batteries, tail, scoring, NoControls(), *statics))
    job = dataclasses.replace(job, controls=controls)  # whose tables stay in float32
    return Plan(job, _chunk_size(cost, layout), cost, stream_order + battery_order, path.why)


def _chunk_size(cost: int, layout: Layout) -> int:
    """A power of two, so that no chunk straddles a change of key; never a matter of the core count."""
    if layout.one_block:
        return layout.lanes
    return max(layout.lanes, min(1 << (_CPU_CHUNK_TESTS // cost).bit_length(), _CPU_CHUNK_TESTS >> 4))
