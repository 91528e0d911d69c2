"""Chooses the path and the shapes for a simulation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.errors import InputError
from jaxfdr.metrics import Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.noise import Independent
from jaxfdr.models.regression import Regression
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.layout import Demand, Layout, choose_layout, regression_layout
from jaxfdr.montecarlo.tail import Tail
from jaxfdr.montecarlo.tail_bound import plan_tail
from jaxfdr.procedures.base import Battery, Procedure, Stream, Thresholding
from jaxfdr.spec import with_array_leaves

METHODS = ("auto", "dense", "tail")
_CPU_CHUNK_TESTS = 1 << 23
_MOST_TESTS_ALWAYS_DRAWN = 64  # one tile of tail nulls costs about as much as these


class Plan(NamedTuple):
    """A job, a chunk's replicates, a replicate's cost in tests, and the caller's index of each procedure."""

    job: Job
    chunk_size: int
    tests: int
    order: list[int]

    @property
    def block_bytes(self) -> int:
        """About the memory that one launch takes."""
        layout = self.job.layout
        return layout.lanes * (12 * layout.capacity + 64 * (layout.rows + self.job.array_size))

    @property
    def method(self) -> str:
        return "dense" if self.job.tail is None else "tail"


def _families(procedures: Sequence[Procedure], streams: bool) -> tuple[tuple[Any, ...], list[int]]:
    """The streams, or the batteries, with those of one form stacked; and their indices in that order."""
    members: dict[Any, list[int]] = {}
    for index, procedure in enumerate(procedures):
        if isinstance(procedure, Stream) == streams:
            leaves, structure = jax.tree.flatten(procedure)
            members.setdefault((structure, *map(np.shape, leaves)) if leaves else index, []).append(index)
    stacked = tuple(
        jax.tree.map(lambda *leaves: np.stack(leaves), *(procedures[i] for i in indices))
        for indices in members.values()
    )
    return stacked, [index for indices in members.values() for index in indices]


def make_plan(
    model: Model, procedures: Sequence[Procedure], scoring: Scoring, method: str, replicates: int, device: Any
) -> Plan:
    """Takes the tail path wherever it is valid and pays, unless `method` says otherwise."""
    procedures = [each.within(model.n) if isinstance(each, Stream) else each for each in procedures]
    streams, stream_order = _families(procedures, streams=True)
    batteries, battery_order = _families(procedures, streams=False)
    source, tail = model, None
    if isinstance(model, Regression):
        if batteries or method == "tail" or scoring.loss is not None or scoring.oracle == "threshold":
            raise InputError(
                "A Regression needs stream procedures, squared loss, and the ideal or count oracle."
            )
        array_size = model.n
        layout = regression_layout(model.n * model.rows, device)
        cost = 8 * model.n * (model.rows + 100)
    else:
        source, tail, demand = _choose_path(model, procedures, method)
        array_size = model.n if any(isinstance(family, Battery) for family in batteries) else 0
        layout = choose_layout(model.n, demand, replicates, device)
        cost = max(demand.stored, demand.tests, layout.rows) * (4 if streams or array_size else 1)
    job = Job(source, streams, batteries, tail, scoring, layout, len(procedures), not model.fixed, array_size)
    return Plan(with_array_leaves(job), _chunk_size(cost, layout), cost, stream_order + battery_order)


def _choose_path(
    model: Model, procedures: Sequence[Procedure], method: str
) -> tuple[Model, Tail | None, Demand]:
    """The model to draw from, the tail to draw after it if any, and the room that they need."""
    orderless = model.noise.exchangeable and all(isinstance(each, Thresholding) for each in procedures)
    signals = model.signals() if orderless else None
    wanted = method == "tail" or (method == "auto" and model.n > _MOST_TESTS_ALWAYS_DRAWN)
    if wanted and signals and type(model.noise) is Independent:
        planned = plan_tail(signals, procedures)
        if planned:
            return signals.source, *planned
    if method == "tail":
        raise InputError(
            "The tail path needs independent normal noise, fixed or iid means, and fixed cutoffs; "
            "Storey also needs fixed means, two sides, and one lam that no rejection can pass."
        )
    streams = [each for each in procedures if isinstance(each, Stream)]
    stored = model.n if len(streams) < len(procedures) else 0
    demand = Demand(model.n, 0, stored, bool(streams), any(each.has_large_state for each in streams))
    # Where order does not matter, spikes need not be placed.
    return signals.source if signals and signals.prob is None else model, None, demand


def _chunk_size(cost: int, layout: Layout) -> int:
    """A power of two, so that no chunk straddles a change of key; never a matter of the core count."""
    if layout.one_block:
        return layout.lanes
    return max(layout.lanes, min(1 << (_CPU_CHUNK_TESTS // cost).bit_length(), _CPU_CHUNK_TESTS >> 4))
