"""`run` and `dry_run`."""

import datetime
import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxfdr import __version__
from jaxfdr.errors import InputError
from jaxfdr.montecarlo.runner import merged, worker_count
from jaxfdr.progress import progress_bar
from jaxfdr.runtime import core_count, current_device, describe_device, in_float64
from jaxfdr.study.cells import Stopped, simulate_cell, solve_cell
from jaxfdr.study.cluster import Cluster, Team
from jaxfdr.study.definition import Cell, Study, read_study
from jaxfdr.study.report import write_report, write_table
from jaxfdr.study.results import StudyResults, load
from jaxfdr.study.store import FORMAT_VERSION, Store
from jaxfdr.study.tasks import simulation_setup
from jaxfdr.text import constructors_in

File = str | os.PathLike[str]
_BASE_MEMORY = 500e6
_SECONDS_PER_TEST = 1e-9


def _own_code(module: File | None) -> tuple[dict[str, Any], str]:
    """Runs the user's module, given as a path or an import name: its constructors, and its digest."""
    if module is None:
        return {}, ""
    try:
        is_file = Path(module).suffix == ".py"
        spec = (
            importlib.util.spec_from_file_location("jaxfdr_user_module", module)
            if is_file
            else importlib.util.find_spec(str(module))
        )
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError("no such module")
        source, loaded = Path(spec.origin).read_bytes(), importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, loaded)
        # From the very bytes that are digested, where an import could use stale bytecode.
        exec(compile(source, spec.origin, "exec"), vars(loaded))
    except Exception as error:
        raise InputError(f"Cannot load the module {module}: {type(error).__name__}: {error}.") from error
    own = {
        name: kind
        for name, kind in constructors_in(loaded).items()
        if not kind.__module__.startswith("jaxfdr.")
    }
    sources = {
        Path(getattr(sys.modules[kind.__module__], "__file__", ""))
        for kind in own.values()
        if kind.__module__ != spec.name
    }
    return own, hashlib.sha256(
        b"".join([source, *(path.read_bytes() for path in sorted(sources))])
    ).hexdigest()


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


def _work(study: Study, store: Store, team: Team, progress: bool) -> None:
    stop, device, simulates = threading.Event(), current_device(), study.task == "simulate"

    def update(cell: Cell) -> None:
        with in_float64(device), suppress(Stopped):
            (simulate_cell if simulates else solve_cell)(study, cell, store, team, stop)

    # Side by side, small cells keep the cores busy while others plan or save.
    overlapping = simulates and len(team.devices) == 1 and device.platform == "cpu"
    cells, pool = (
        list(study.cells.values()),
        ThreadPoolExecutor(min(core_count() + 1, 8) if overlapping else 1),
    )
    with progress_bar("Running", len(cells), progress) as report:
        try:
            report(0)
            for batch in (cells[:1], cells[1:]):  # the first compiles for the rest
                for future in as_completed([pool.submit(update, cell) for cell in batch]):
                    future.result()
                    report(1)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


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

    `module` holds the user's own models and procedures, and `replicates` overrides the file's count.
    With a `cluster`, every process makes this call, and only process 0 gets a result.
    """
    if cluster is not None:
        cluster.join()
    store, team = Store(Path(out)), Team()
    with jax.enable_x64(True):
        checked = read_study(Path(study), *_own_code(module), replicates)
        if not team.leads:
            team.follow(checked)
            return None
        with store.locked():
            store.begin(_manifest(checked, team))
            try:
                _work(checked, store, team, progress)
            except BaseException:
                with suppress(InputError):
                    write_table(load(out), store)
                    logging.getLogger("jaxfdr").info(
                        "The table so far is in %s.", store.folder / "results.csv"
                    )
                raise
            team.dismiss()
            write_table(results := load(out), store)
            write_report(checked, results, store)
    return results


class Forecast(NamedTuple):
    """Rough needs of a study from scratch. With a target, `seconds` is for the most replicates."""

    cells: int
    seconds: float
    memory_bytes: float

    def __str__(self) -> str:
        duration = datetime.timedelta(seconds=min(round(self.seconds), 10**12))
        needs = f"about {duration} (h:mm:ss) and {self.memory_bytes / 1e9:.1f} GB"
        return f"The study is valid: {self.cells:,} cells, {needs}."


def dry_run(study: File, *, module: File | None = None, replicates: float | None = None) -> Forecast:
    """Checks a study file and forecasts its needs. A simulation is timed on up to three of its cells."""
    with jax.enable_x64(True):
        checked, team = read_study(Path(study), *_own_code(module), replicates), Team()
        cells = sorted(checked.cells.values(), key=lambda cell: cell.cost)
        cost = sum(cell.cost for cell in cells)
        if checked.task != "simulate":
            return Forecast(len(cells), 5 + cost * _SECONDS_PER_TEST, 2 * _BASE_MEMORY)
        seconds = tests = 0.0
        for index in sorted({0, len(cells) // 2, len(cells) - 1}):
            setup = simulation_setup(**cells[index].arguments)
            for count in (2, team.round_size(setup)):  # the first call compiles
                started = time.perf_counter()
                merged(setup.summaries(checked.seed, range(count), team.devices), lambda _: None)
            seconds, tests = seconds + (time.perf_counter() - started) / count, tests + cells[index].cost
        memory = _BASE_MEMORY + setup.plan.block_bytes * worker_count(setup.plan, team.devices)
    return Forecast(len(cells), 3 + seconds / tests * cost * checked.replicates, memory)
