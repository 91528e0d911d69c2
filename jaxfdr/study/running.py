"""`run` and `dry_run`."""

import datetime
import importlib.metadata
import logging
import platform
import queue
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxfdr import __version__
from jaxfdr.core.errors import InputError
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo.runner import merged, worker_count
from jaxfdr.numerics.runtime import core_count, current_device, describe_device, in_float64
from jaxfdr.study.cells import Run, Stopped, simulate_cell, solve_cell
from jaxfdr.study.cluster import Cluster, Team
from jaxfdr.study.definition import Cell, Study
from jaxfdr.study.reading import read_study
from jaxfdr.study.report import write_report, write_table
from jaxfdr.study.results import StudyResults, load, meets_goal
from jaxfdr.study.store import FORMAT_VERSION, Store
from jaxfdr.study.user_code import File, user_code

_MOST_CELLS_AT_ONCE = 8
_POLL_SECONDS = 0.2
# How long cells get to end their step after SIGTERM. Slurm and Kubernetes kill after 30 seconds.
_GRACE_SECONDS = 15.0
# Rough figures for forecasts.
_BASE_MEMORY = 500e6
_SECONDS_PER_TEST = 1e-9
_LONGEST_TIMING_SECONDS = 1.0
_SIMULATION_START_SECONDS = 3
_OTHER_START_SECONDS = 5
_LONGEST_FORECAST_SECONDS = 10**12  # well within a timedelta
_log = logging.getLogger("jaxfdr")


def _manifest(study: Study, team: Team) -> dict[str, Any]:
    libraries = ("jax", "jaxlib", "numpy", "scipy", "equinox", "optax")
    versions = {"jaxfdr": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "title": study.title,
        "task": study.task,
        "seed": study.seed,
        "replicates": study.replicates,
        "target_stderr": study.target_stderr,
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": versions | {name: importlib.metadata.version(name) for name in libraries},
        "device": describe_device(),
        "devices": len(team.devices),
        "study": study.text,
        "variables": list(study.grid),
        "entries": [entry._asdict() for entry in study.entries],
    }


def _update_cells(study: Study, store: Store, team: Team, progress: bool) -> None:
    shared = Run(study, store, team)
    device = current_device()
    simulates = study.task == "simulate"

    def update(cell: Cell) -> None:
        with in_float64(device), suppress(Stopped):
            (simulate_cell if simulates else solve_cell)(shared, cell)

    # Run at once, small cells keep the cores busy while others plan or save.
    overlapping = simulates and len(team.devices) == 1 and device.platform == "cpu"
    pool = ThreadPoolExecutor(min(core_count() + 1, _MOST_CELLS_AT_ONCE) if overlapping else 1)
    cells = list(study.cells.values())
    futures: list[Future[None]] = []
    finished: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
    done = 0
    with progress_bar("Running", len(cells), progress) as report:
        try:
            report(0)
            while done < len(cells) and not team.stop.is_set():
                if done == len(futures):
                    for cell in cells[1:] if done else cells[:1]:  # the first compiles for the rest
                        futures.append(pool.submit(update, cell))
                        futures[-1].add_done_callback(finished.put)
                with suppress(queue.Empty):
                    finished.get(timeout=_POLL_SECONDS).result()
                    done += 1
                    report(1)
        except BaseException:
            team.stop.set()
            pool.shutdown(cancel_futures=True)
            raise
    pool.shutdown(wait=False, cancel_futures=True)
    wait([future for future in futures if not future.cancelled()], _GRACE_SECONDS)


@contextmanager
def _deferring_sigterm(stop: threading.Event) -> Iterator[None]:
    """SIGTERM only sets `stop`, so that work can be saved. It takes its usual course after the block."""
    if threading.current_thread() is not threading.main_thread():  # no other can handle signals
        yield
    else:
        usual = signal.signal(signal.SIGTERM, lambda *_: stop.set())
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual or signal.SIG_DFL)
    if stop.is_set():
        _log.info("Stopped by SIGTERM; the same command resumes.")
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)  # in case the caller's own handler lets it live


def run(
    study: File,
    out: File,
    *,
    module: File | None = None,
    replicates: float | None = None,
    cluster: Cluster | None = None,
    progress: bool = True,
) -> StudyResults | None:
    """Runs a study file into the folder `out`, and computes only what that folder lacks.

    `module` holds the user's own classes and functions, and `replicates` overrides the file's count.
    With a `cluster`, every process makes this call, and only process 0 gets a result.
    On SIGTERM the run saves its work, and the process ends.
    """
    if cluster is not None:
        cluster.join()
    team = Team()
    with team.connected(), jax.enable_x64(True), user_code(module) as code:
        checked = read_study(Path(study), code, replicates)
        with _deferring_sigterm(team.stop):
            if team.leads:
                return _lead(checked, Store(Path(out)), team, progress)
            team.follow(checked)
    return None


def _lead(study: Study, store: Store, team: Team, progress: bool) -> StudyResults | None:
    """None if the run was told to stop."""
    with store.locked():
        store.begin(_manifest(study, team))
        try:
            _update_cells(study, store, team, progress)
        except BaseException:
            _write_table_so_far(store)
            raise
        if team.stop.is_set():
            try:
                team.dismiss()
            finally:
                _write_table_so_far(store)
            return None
        results = load(store.folder)
        write_table(results, store)
        write_report(study, results, store)
    team.dismiss()  # not earlier: a process that exits waits only five minutes for the rest
    return results


def _write_table_so_far(store: Store) -> None:
    with suppress(InputError):
        write_table(load(store.folder), store)
        _log.info("The table so far is in %s.", store.folder / "results.csv")


class Forecast(NamedTuple):
    """Rough needs of what a study has left to do, of whose `cells` some may be `finished`.

    With a target, `seconds` is for the most replicates.
    """

    cells: int
    seconds: float
    memory_bytes: float
    finished: int = 0

    def __str__(self) -> str:
        duration = datetime.timedelta(seconds=min(round(self.seconds), _LONGEST_FORECAST_SECONDS))
        needs = f"about {duration} (h:mm:ss) and {self.memory_bytes / 1e9:.1f} GB"
        if self.finished == self.cells:
            needs = "with nothing left to compute"
        elif self.finished:
            needs = f"{self.finished:,} finished; the rest need {needs}"
        return f"The study is valid: {self.cells:,} cell{'s' * (self.cells != 1)}, {needs}."


def dry_run(
    study: File, out: File | None = None, *, module: File | None = None, replicates: float | None = None
) -> Forecast:
    """Checks a study file, and forecasts the needs of what the folder `out` lacks. It writes nothing.

    A simulation is timed on up to three of its cells.
    """
    with jax.enable_x64(True), user_code(module) as code:
        checked = read_study(Path(study), code, replicates)
        left = _work_left(checked, out)
        cells = sorted((checked.cells[key] for key in left), key=lambda cell: cell.cost)
        cost = sum(cell.cost * left[cell.key] for cell in cells)
        if not cells:
            seconds, memory = 0.0, _BASE_MEMORY
        elif checked.task != "simulate":
            seconds, memory = _OTHER_START_SECONDS + cost * _SECONDS_PER_TEST, 2 * _BASE_MEMORY
        else:
            team = Team()
            timed = [cells[index] for index in sorted({0, len(cells) // 2, len(cells) - 1})]
            taken = sum(_seconds_per_replicate(cell.setup(), checked.seed, team) for cell in timed)
            seconds = _SIMULATION_START_SECONDS + cost * taken / sum(cell.cost for cell in timed)
            largest = cells[-1].setup().plan
            memory = _BASE_MEMORY + largest.block_bytes * worker_count(largest, team.devices)
    return Forecast(len(checked.cells), seconds, memory, len(checked.cells) - len(cells))


def _work_left(study: Study, out: File | None) -> dict[str, int]:
    """For each unfinished cell, the replicates that it lacks, or 1 if it is no simulation."""
    goal = {"task": study.task, "replicates": study.replicates, "target_stderr": study.target_stderr}
    left = {}
    for key in study.cells:
        record = {} if out is None else Store(Path(out)).cell(key)
        if not meets_goal(record, goal):
            done = record.get("result", {}).get("replicates", 0)
            left[key] = study.replicates - done if study.task == "simulate" else 1
    return left


def _seconds_per_replicate(setup: Setup, seed: int, team: Team) -> float:
    def simulate(count: int) -> None:
        merged(setup.summaries(seed, range(count), team.devices), lambda _: None)

    simulate(2)  # compiles
    most = team.round_size(setup)
    count = min(8, most) if setup.plan.host_work else most  # a slow function may take hours for a round
    while True:
        started = time.perf_counter()
        simulate(count)
        seconds = time.perf_counter() - started
        if count == most or seconds > _LONGEST_TIMING_SECONDS:
            return seconds / count
        count = min(4 * count, most)
