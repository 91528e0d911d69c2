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
from jaxfdr.montecarlo.layout import Layout, choose_layout, regression_layout
from jaxfdr.montecarlo.tail_bound import plan_tail
from jaxfdr.procedures.base import Battery, Procedure, Stream, Thresholding
from jaxfdr.procedures.selectors import CutoffRule
from jaxfdr.spec import with_array_leaves

METHODS = ("auto", "dense", "tail")
_CPU_CHUNK_TESTS, _ACCELERATOR_CHUNK_TESTS = 1 << 23, 1 << 31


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
        return layout.lanes * (8 * layout.capacity + 64 * (layout.rows + self.job.array_size))

    @property
    def method(self) -> str:
        return "dense" if self.job.tail is None else "tail"


def _families(procedures: Sequence[Procedure], streams: bool) -> tuple[tuple[Any, ...], list[int]]:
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
    """Takes the tail path wherever it is valid, unless `method` says otherwise."""
    streams, stream_order = _families(procedures, streams=True)
    batteries, battery_order = _families(procedures, streams=False)
    if isinstance(model, Regression):
        if batteries or method == "tail" or scoring.loss is not None or scoring.oracle == "threshold":
            raise InputError(
                "A Regression needs stream procedures, squared loss, and the ideal or count oracle."
            )
        layout, tests = regression_layout(model.n * model.rows, device), 8 * model.n * (model.rows + 100)
        job = Job(model, streams, (), None, scoring, layout, len(procedures), not model.fixed, model.n)
        return Plan(with_array_leaves(job), _chunk_size(tests, layout, device), tests, stream_order)
    orderless = model.noise.exchangeable and all(isinstance(p, Thresholding) for p in procedures)
    signals = model.signals() if orderless else None
    rules = [procedure for procedure in procedures if isinstance(procedure, CutoffRule)]
    source, tail, stored = model, None, model.n if batteries else 0

    if signals and method != "dense" and type(model.noise) is Independent and len(rules) == len(procedures):
        source, (tail, stored) = signals.source, plan_tail(signals, rules)
    elif method == "tail":
        raise InputError(
            "The tail path needs independent normal noise, fixed or iid means, and fixed cutoffs."
        )
    elif signals and signals.prob is None:
        source = signals.source  # spares placing the spikes

    layout = choose_layout(stored, model.n if streams else 0, replicates, device)
    array_size = model.n if any(isinstance(family, Battery) for family in batteries) else 0
    job = Job(source, streams, batteries, tail, scoring, layout, len(procedures), not model.fixed, array_size)
    tests = max(stored, model.n if streams else 0, layout.rows) * (4 if streams or array_size else 1)
    return Plan(
        with_array_leaves(job), _chunk_size(tests, layout, device), tests, stream_order + battery_order
    )


def _chunk_size(tests: int, layout: Layout, device: Any) -> int:
    """A power of two, so that no chunk straddles a change of key; never a matter of the core count."""
    budget = _CPU_CHUNK_TESTS if device.platform == "cpu" else _ACCELERATOR_CHUNK_TESTS
    return max(layout.lanes, min(1 << (budget // tests).bit_length(), budget >> 8))
