"""Reads and checks a study file."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.metrics import usual_metrics
from jaxfdr.core.results import Row
from jaxfdr.core.text import public_names
from jaxfdr.study.definition import Cell, Plot, Study, located, table_of
from jaxfdr.study.expansion import Template
from jaxfdr.study.tasks import TASKS
from jaxfdr.study.user_code import UserCode

LARGEST_FILE = 5_000_000
_USUAL_REPLICATES = 100_000
_MOST_REPLICATES_FOR_A_TARGET = 10**9
_SIMULATION_KEYS = ("replicates", "target_stderr", "metrics")
_KEYS = ("title", "task", "models", "procedures", *_SIMULATION_KEYS, "seed", "grid", "options", "plots")
_COLUMNS = (*Row._fields, "model_label", "label", "replicates")
_METRICS = tuple(usual_metrics())
_SEARCH_METRICS = ("inflation", "risk", "oracle_risk", "versus_risk")


def read_study(path: Path, code: UserCode, replicates: float | None = None) -> Study:
    """`replicates` overrides the file's count."""
    text, document = _read_toml(path)
    with located("top level"):
        table_of(document, _KEYS)
        if replicates is not None:
            document["replicates"] = replicates
        title = checks.instance("title", document.get("title", path.stem), str, "text")
        task = _task(document)
        seed = checks.seed(document.get("seed", 0))
        usual = _MOST_REPLICATES_FOR_A_TARGET if "target_stderr" in document else _USUAL_REPLICATES
        count = checks.replicates(document.get("replicates", usual))
    with located("grid"):
        grid = _grid(document.get("grid", {}), code.names)
    entries, cells = Template(document, TASKS[task], seed, code).expand(grid)
    known = dict.fromkeys(name for cell in cells.values() for name in _metrics_of(cell))
    with located("target_stderr"):
        targets = _targets(document.get("target_stderr", {}), known)
    with located("plots"):
        tables = checks.instance("It", document.get("plots", []), list, "[[plots]] tables")
        plots = [_plot(table, grid, task, known) for table in tables]
    return Study(text, title, task, seed, count, targets, grid, entries, cells, plots)


def _metrics_of(cell: Cell) -> tuple[str, ...]:
    return cell.metrics or (_METRICS if "model" in cell.arguments else _SEARCH_METRICS)


def _rows_of(metric: Any, known: Collection[str]) -> list[Any]:
    """each_power stands for the row of every test."""
    return [name for name in known if metric == "each_power" and name.startswith("power[")] or [metric]


def _targets(table: Any, known: Collection[str]) -> dict[str, float]:
    given = checks.instance("It", table, dict, "a table of keys")
    targets = {row: value for metric, value in given.items() for row in _rows_of(metric, known)}
    return {row: checks.real(row, value, "(0, inf)") for row, value in table_of(targets, known).items()}


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"A study file can be at most {LARGEST_FILE:,} bytes.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def _task(document: dict[str, Any]) -> str:
    written = str(document.get("task", "simulate")).strip().lower()
    task = checks.choice("task", re.sub("[ -]", "_", written), TASKS)
    for key in _SIMULATION_KEYS:
        if key in document and task != "simulate":
            raise InputError(f"{key} belongs to the task simulate alone.")
    return task


def _grid(table: Any, names: Mapping[str, Any]) -> dict[str, list[Any]]:
    grid = {}
    for name, values in checks.instance("It", table, dict, "a table of variables").items():
        is_taken = name in _COLUMNS or name in public_names() or isinstance(names.get(name), type)
        if is_taken or not name.isidentifier():
            raise InputError(f"{brief(name)} cannot name a variable; choose a plain name that is not in use.")
        values = values if isinstance(values, list) else [values]
        if not values or not all(isinstance(value, str | int | float) and value == value for value in values):
            raise InputError(f"{name} must list one or more numbers or texts.")
        grid[name] = list(dict.fromkeys(values))
    return grid


def _plot(table: Any, grid: dict[str, list[Any]], task: str, known: Collection[str]) -> Plot:
    plot = Plot(**table_of(table, [field.name for field in dataclasses.fields(Plot)]))
    checks.instance("title", plot.title, str, "text")
    checks.choice("log", plot.log, ("", "x", "y", "xy"))
    checks.choice("panels", plot.panels, ("metric", "label", "model_label", *grid))
    checks.vector("heights", plot.heights, "[0, 50]", empty=True)
    if task == "feasible_set":
        return plot
    x = str(checks.choice("x", plot.x, grid))
    if any(isinstance(value, str) for value in grid[x]):
        raise InputError(f"x must be a variable that holds numbers, and {x} does not.")
    first = "fdr" if task == "simulate" else next(iter(known))
    usual = "risk" if "risk" in known and task != "solve" else first
    given = plot.metrics or usual
    given = checks.instance("metrics", [given] if isinstance(given, str) else given, list, "a list")
    metrics = [row for metric in given for row in _rows_of(metric, known)]
    for metric in metrics:
        if not re.fullmatch(r"fdp_q[\d.]+", str(metric)):
            checks.choice("metric", metric, known)
    if plot.panels != "metric" and len(metrics) > 1:
        raise InputError(f"With a panel for each {plot.panels}, name a single metric.")
    return dataclasses.replace(plot, metrics=metrics)
