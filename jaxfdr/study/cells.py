"""Brings one cell up to date, and saves as it goes."""

import functools
import math
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import Memo
from jaxfdr.core.results import Result
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo.moments import Histogram, Moments, Summary
from jaxfdr.montecarlo.runner import merged
from jaxfdr.study.cluster import Team
from jaxfdr.study.definition import Cell, Study, located
from jaxfdr.study.fingerprint import fingerprint
from jaxfdr.study.results import misses_target
from jaxfdr.study.store import Store
from jaxfdr.study.tasks import TASKS

SAVE_SECONDS = 5.0
_FIRST_LOOK = 4096
# A simulation runs in stretches, between which it can save or stop.
_STRETCH_SECONDS = 1.0
_FIRST_STRETCH_CHUNKS = 16
_MOST_STRETCH_GROWTH = 4
_LONGEST_STRETCH = 1 << 44


class Stopped(Exception):
    """The run is ending, and this cell has saved its work."""


class Run(NamedTuple):
    """What the cells of one run share. Once `team.stop` is set, each saves and ends."""

    study: Study
    store: Store
    team: Team

    def save(self, cell: Cell, record: dict[str, Any]) -> None:
        # An engine may have traced the user's code long after the cell got its key.
        now = fingerprint(cell.arguments) if cell.fingerprint else None
        if (now and now.digest) != cell.fingerprint:
            raise InputError(
                "Your code computes something else than when the run began, as a file or other state that "
                "it reads has changed; what was saved is intact, so run the study again."
            )
        self.store.save_cell(cell.key, record)


def _pack(summary: Summary) -> dict[str, Any]:
    packed = {name: np.asarray(part).tolist() for name, part in summary.moments._asdict().items()}
    if summary.histogram is not None:
        counts, largest = summary.histogram
        filled = np.flatnonzero(counts)
        lists = (each.tolist() for each in (filled, counts.flat[filled], largest.flat[filled]))
        packed["histogram"] = [counts.shape, *lists]
    return packed if summary.series is None else packed | {"series": summary.series.tolist()}


def _unpack(packed: dict[str, Any]) -> Summary:
    histogram = None
    if "histogram" in packed:
        shape, filled, counts, largest = packed["histogram"]
        histogram = Histogram(np.zeros(shape), np.zeros(shape))
        histogram.counts.flat[filled] = counts
        histogram.largest.flat[filled] = largest
    moments = Moments(*(np.array(packed[name]) for name in Moments._fields))
    return Summary(moments, histogram, series=np.array(packed["series"]) if "series" in packed else None)


def _record(cell: Cell, result: Result, complete: bool) -> dict[str, Any]:
    definition = {name: repr(value) for name, value in cell.arguments.items()}
    return {"definition": definition, "result": result.to_dict(), "complete": complete}


class _Progress:
    """The replicates that a cell has so far."""

    def __init__(self, study: Study, setup: Setup, total: Summary | None) -> None:
        self.study = study
        self.setup = setup
        self.total = total
        self.count = int(total.moments.size) if total else 0

    @functools.cached_property
    def result(self) -> Result:
        assert self.total is not None
        return self.setup.result(self.total, self.study.seed)

    @functools.cached_property
    def goal(self) -> int:
        """The count to run to. Precision is checked at powers of two alone, wherever a run was cut."""
        goal = self.study.replicates
        if self.study.target_stderr:
            if self.count >= _FIRST_LOOK and self.count.bit_count() == 1 and self._meets_targets():
                return self.count
            goal = min(goal, max(_FIRST_LOOK, 1 << self.count.bit_length()))
        return max(self.count, goal)

    @property
    def is_complete(self) -> bool:
        return self.goal == self.count

    def _meets_targets(self) -> bool:
        return not any(misses_target(row, self.study.target_stderr) for row in self.result.rows)

    def record(self, cell: Cell) -> dict[str, Any]:
        assert self.total is not None
        return _record(cell, self.result, self.is_complete) | {"state": _pack(self.total)}


def simulate_cell(run: Run, cell: Cell) -> None:
    """Adds the replicates that the cell lacks."""
    setup = cell.setup()
    saved = run.store.cell(cell.key, repair=True)
    progress = _Progress(run.study, setup, _unpack(saved["state"]) if saved else None)
    if progress.is_complete and not saved["complete"]:  # it was cut short of a higher goal
        run.save(cell, progress.record(cell))
    chunk = setup.plan.chunk_size
    stretch = _FIRST_STRETCH_CHUNKS * chunk * len(run.team.devices)
    if setup.plan.host_work:  # a Python function can be arbitrarily slow
        stretch = chunk
    saved_at = time.monotonic()
    while not progress.is_complete and not run.team.stop.is_set():
        started = time.monotonic()
        # Stretches end between chunks, so their length changes no figure.
        end = min(progress.goal, (progress.count + stretch) // chunk * chunk)
        summaries = run.team.summaries(cell, setup, range(progress.count, end))
        with located(cell.place):
            progress = _Progress(run.study, setup, merged(summaries, lambda _: None, progress.total))
        growth = min(_MOST_STRETCH_GROWTH, _STRETCH_SECONDS / (time.monotonic() - started))
        stretch = min(max(math.ceil(stretch * growth), run.team.round_size(setup)), _LONGEST_STRETCH)
        if progress.is_complete or _must_save(run, saved_at):
            run.save(cell, progress.record(cell))
            saved_at = time.monotonic()


def solve_cell(run: Run, cell: Cell) -> None:
    """Runs any other task. A search replays its saved steps, and goes on from there."""
    saved = run.store.cell(cell.key, repair=True)
    if saved.get("complete") or run.team.stop.is_set():
        return
    saving = threading.Lock()
    saved_at = time.monotonic()

    def save_steps() -> None:
        nonlocal saved_at
        with saving:
            if _must_save(run, saved_at):
                run.save(cell, {"complete": False, "steps": memo.entries.copy()})
                saved_at = time.monotonic()
        if run.team.stop.is_set():
            raise Stopped

    memo = Memo(saved.get("steps"), save_steps)
    with memo.active(), located(cell.place):
        result = TASKS[run.study.task].function(**cell.arguments, progress=False)
    run.save(cell, _record(cell, result, complete=True))


def _must_save(run: Run, saved_at: float) -> bool:
    return run.team.stop.is_set() or time.monotonic() - saved_at > SAVE_SECONDS
