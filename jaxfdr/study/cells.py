"""Brings one cell up to date, and saves as it goes."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfdr.memo import Memo
from jaxfdr.montecarlo.moments import Histogram, Moments, Summary
from jaxfdr.montecarlo.runner import merged
from jaxfdr.results import Result
from jaxfdr.study.cluster import Team
from jaxfdr.study.definition import Cell, Study
from jaxfdr.study.store import Store
from jaxfdr.study.tasks import TASKS, simulation_setup

SAVE_SECONDS = 5.0
_FIRST_LOOK = 4096


class Stopped(Exception):
    """The run is ending, and this cell has saved its work."""


def _pack(summary: Summary) -> dict[str, Any]:
    packed = {name: np.asarray(part).tolist() for name, part in summary.moments._asdict().items()}
    if summary.histogram is not None:
        counts, largest = summary.histogram
        filled = np.flatnonzero(counts)
        packed["histogram"] = [
            counts.shape,
            filled.tolist(),
            counts.flat[filled].tolist(),
            largest.flat[filled].tolist(),
        ]
    return packed


def _unpack(packed: dict[str, Any]) -> Summary:
    histogram = None
    if "histogram" in packed:
        shape, filled, counts, largest = packed["histogram"]
        histogram = Histogram(np.zeros(shape), np.zeros(shape))
        histogram.counts.flat[filled], histogram.largest.flat[filled] = counts, largest
    return Summary(Moments(*(np.array(packed[name]) for name in Moments._fields)), histogram, False)


def _next_goal(study: Study, done: int, result: Callable[[], Result]) -> int:
    """The count to run to, or `done`. Precision is judged at powers of two alone, wherever a run was cut."""
    if not study.target_stderr:
        return max(done, study.replicates)
    if done >= _FIRST_LOOK and done.bit_count() == 1:
        rows = [row for row in result().rows if row.metric in study.target_stderr]
        # The interval speaks for an event too rare to have been seen, whose standard error is 0.
        if not any(
            max(row.stderr, (row.high - row.low) / 4) > study.target_stderr[row.metric] for row in rows
        ):
            return done
    return max(done, min(study.replicates, max(_FIRST_LOOK, 1 << done.bit_length())))


def _record(cell: Cell, result: Result, **more: Any) -> dict[str, Any]:
    return {
        "definition": {name: repr(value) for name, value in cell.arguments.items()},
        "result": result.to_dict(),
    } | more


def simulate_cell(study: Study, cell: Cell, store: Store, team: Team, stop: threading.Event) -> None:
    """Adds the replicates that the cell lacks."""
    setup, saved = simulation_setup(**cell.arguments), store.cell(cell.key, repair=True)
    total = _unpack(saved["state"]) if saved else None
    done, span, saved_at = (
        int(total.moments.size) if total else 0,
        16 * setup.plan.chunk_size * len(team.devices),
        time.monotonic(),
    )

    def result() -> Result:
        assert total is not None
        return setup.result(total, study.seed)

    while (goal := _next_goal(study, done, result)) > done and not stop.is_set():
        # Stretches end between chunks, so their length changes no figure.
        started, end = (
            time.monotonic(),
            min(goal, (done + span) // setup.plan.chunk_size * setup.plan.chunk_size),
        )
        total, done = merged(team.summaries(cell, setup, range(done, end)), lambda _: None, total), end
        pace = min(4, 1 / (time.monotonic() - started))
        span = min(max(math.ceil(span * pace), team.round_size(setup)), 1 << 44)
        complete = _next_goal(study, done, result) == done
        if complete or stop.is_set() or time.monotonic() - saved_at > SAVE_SECONDS:
            store.save_cell(cell.key, _record(cell, result(), complete=complete, state=_pack(total)))
            saved_at = time.monotonic()


def solve_cell(study: Study, cell: Cell, store: Store, team: Team, stop: threading.Event) -> None:
    """Runs any other task. A search replays its saved steps, and goes on from there."""
    saved = store.cell(cell.key, repair=True)
    if saved.get("complete") or stop.is_set():
        return
    saving, saved_at = threading.Lock(), time.monotonic()

    def save_steps() -> None:
        nonlocal saved_at
        with saving:
            if stop.is_set() or time.monotonic() - saved_at > SAVE_SECONDS:
                store.save_cell(cell.key, {"complete": False, "steps": memo.entries.copy()})
                saved_at = time.monotonic()
        if stop.is_set():
            raise Stopped

    memo = Memo(saved.get("steps"), save_steps)
    with memo.active(), jax.enable_x64(True):
        result = TASKS[study.task].function(**cell.arguments, progress=False)
    store.save_cell(cell.key, _record(cell, result, complete=True))
