"""Reads and checks a study file, and expands its grid into cells."""

import dataclasses
import hashlib
import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from jaxfdr import __version__, checks
from jaxfdr.errors import InputError, brief, unknown
from jaxfdr.metrics import Scoring
from jaxfdr.results import Row
from jaxfdr.study.tasks import TASKS, Task
from jaxfdr.text import parse, public_names

MOST_CELLS = 20_000
LARGEST_FILE = 5_000_000
_KEYS = (
    "title",
    "task",
    "models",
    "procedures",
    "replicates",
    "target_stderr",
    "seed",
    "grid",
    "options",
    "plots",
)
_EXPRESSIONS = ("n", "within", "versus", "noise")
_COLUMNS = (*Row._fields, "model_label", "label", "replicates")
_METRICS = tuple(Scoring().metrics(1))
_SEARCH_METRICS = ("inflation", "risk", "oracle_risk", "versus_risk")


class Cell(NamedTuple):
    """One call of the task. `key` digests all that its numbers depend on, the replicate count aside."""

    key: str
    arguments: dict[str, Any]
    cost: float


class Entry(NamedTuple):
    """A place in the table: the values of the grid, the labels, and the cell that fills it."""

    variables: dict[str, Any]
    model_label: str
    labels: list[str]
    key: str


@dataclasses.dataclass(frozen=True)
class Plot:
    """One `[[plots]]` table."""

    x: str | None = None
    metrics: Any = None
    panels: str = "metric"
    log: str = ""
    title: str = ""
    heights: Any = ()


@dataclasses.dataclass(frozen=True)
class Study:
    """A checked study. With `target_stderr`, `replicates` is the most that a cell may take."""

    text: str
    title: str
    task: str
    seed: int
    replicates: int
    target_stderr: dict[str, float]
    grid: dict[str, list[Any]]
    entries: list[Entry]
    cells: dict[str, Cell]
    plots: list[Plot]


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the study's {key}: {error}") from None


def _table(value: Any, known: Any) -> dict[str, Any]:
    for key in checks.instance("It", value, dict, "a table of keys").keys() - set(known):
        raise unknown("key", key, known)
    return value


def _labelled(value: Any) -> list[tuple[str, str]]:
    """Calls with their labels: from one call, a list of them, or a table from label to call."""
    listed = [value] if isinstance(value, str) else value
    pairs = (
        list(value.items())
        if isinstance(value, dict)
        else [(text, text) for text in listed]
        if isinstance(listed, list)
        else []
    )
    if not pairs or not all(isinstance(text, str) for _, text in pairs):
        raise InputError(f'Give one or more calls in quotes, such as ["BH(q=0.1)"], not {brief(value)}.')
    return pairs


def _grid(table: Any, names: Mapping[str, Any]) -> dict[str, list[Any]]:
    grid = {}
    for name, values in checks.instance("It", table, dict, "a table of variables").items():
        if not name.isidentifier() or name in _COLUMNS or name in names or name in public_names():
            raise InputError(f"{brief(name)} cannot name a variable; choose a plain name that is not in use.")
        values = values if isinstance(values, list) else [values]
        if not values or not all(isinstance(value, str | int | float) and value == value for value in values):
            raise InputError(f"{name} must list one or more numbers or texts.")
        grid[name] = list(dict.fromkeys(values))
    return grid


def _value(raw: Any, names: Mapping[str, Any]) -> Any:
    """A grid value. Text with brackets is a call, and other text stands for itself."""
    return parse(raw, names) if isinstance(raw, str) and re.match(r"[A-Za-z][\w.]*\(", raw) else raw


def _plot(table: Any, grid: dict[str, list[Any]], task: str) -> Plot:
    plot = Plot(**_table(table, [field.name for field in dataclasses.fields(Plot)]))
    checks.instance("title", plot.title, str, "text")
    checks.choice("log", plot.log, ("", "x", "y", "xy"))
    checks.choice("panels", plot.panels, ("metric", "label", "model_label", *grid))
    checks.vector("heights", plot.heights, "[0, 50]", empty=True)
    if task == "feasible_set":
        return plot
    if checks.choice("x", plot.x, grid) is None or any(isinstance(value, str) for value in grid[str(plot.x)]):
        raise InputError(f"x must be a variable that holds numbers, and {plot.x} does not.")
    known = _METRICS if task in ("simulate", "exact") else _SEARCH_METRICS
    metrics = [plot.metrics] if isinstance(plot.metrics, str) else plot.metrics or ["risk"]
    for metric in checks.instance("metrics", metrics, list, "a list"):
        if not re.fullmatch(r"fdp_q[\d.]+", str(metric)):
            checks.choice("metric", metric, known)
    if plot.panels != "metric" and len(metrics) > 1:
        raise InputError(f"With a panel for each {plot.panels}, name a single metric.")
    return dataclasses.replace(plot, metrics=metrics)


def read_study(path: Path, names: Mapping[str, Any], code: str, count: float | None = None) -> Study:
    """`names` are the user's own constructors, and `code` is a digest of the module that defines them.

    `count` overrides the replicates.
    """
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"A study file can be at most {LARGEST_FILE:,} bytes.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    with _at("top level"):
        document = _table(document, _KEYS) | ({} if count is None else {"replicates": count})
        title = checks.instance("title", document.get("title", path.stem), str, "text")
        task = checks.choice(
            "task", re.sub("[ -]", "_", str(document.get("task", "simulate")).strip().lower()), TASKS
        )
        for key in document.keys() & ({"replicates", "target_stderr"} if task != "simulate" else set()):
            raise InputError(f"{key} belongs to the task simulate alone.")
        seed = checks.seed(document.get("seed", 0))
        replicates = checks.replicates(
            document.get("replicates", 1e9 if "target_stderr" in document else 1e5)
        )
    with _at("target_stderr"):
        targets = _table(document.get("target_stderr", {}), _METRICS)
        targets = {metric: checks.real(metric, value, "(0, inf)") for metric, value in targets.items()}
    with _at("grid"):
        grid = _grid(document.get("grid", {}), names)
    with _at("plots"):
        plots = [
            _plot(each, grid, task)
            for each in checks.instance("It", document.get("plots", []), list, "[[plots]] tables")
        ]
    entries, cells = _expand(document, TASKS[task], seed, grid, names, code)
    return Study(text, title, task, seed, replicates, targets, grid, entries, cells, plots)


def _expand(
    document: dict[str, Any],
    task: Task,
    seed: int,
    grid: dict[str, list[Any]],
    names: Mapping[str, Any],
    code: str,
) -> tuple[list[Entry], dict[str, Cell]]:
    takes_model = "model" in task.parameters
    with _at("models"):
        if not takes_model and "models" in document:
            raise InputError("This task chooses its own models; give n under [options] instead.")
        models = _labelled(document.get("models")) if takes_model else [("", "")]
    with _at("procedures"):
        procedures = _labelled(document.get("procedures"))
    with _at("options"):
        options = _table(document.get("options", {}), task.options)
    groups = [procedures] if takes_model else [[each] for each in procedures]
    axes: list[list[Any]] = [*grid.values(), models, groups]
    if (size := math.prod(map(len, axes))) > MOST_CELLS:
        raise InputError(f"The study has {size:,} cells, and the limit is {MOST_CELLS:,}.")

    entries, cells = [], {}
    for *values, (model_label, model), group in itertools.product(*axes):
        variables = dict(zip(grid, values, strict=True))
        where = f" at {', '.join(f'{name} = {brief(value)}' for name, value in variables.items())}" * bool(
            grid
        )
        with _at(f"grid{where}"):
            scope = {**names, **{name: _value(value, names) for name, value in variables.items()}}
        arguments: dict[str, Any] = {"seed": seed} if "seed" in task.parameters else {}
        with _at(f"models{where}"):
            arguments |= {"model": parse(model, scope)} if takes_model else {}
        with _at(f"procedures{where}"):
            parsed = [parse(text, scope) for _, text in group]
            arguments |= {"procedures": parsed} if takes_model else {"procedure": parsed[0]}
        with _at(f"options{where}"):
            for name, raw in options.items():
                is_expression = isinstance(raw, str) and (name in _EXPRESSIONS or raw in variables)
                arguments[name] = parse(raw, scope) if is_expression else raw
            arguments = task.with_defaults(arguments)
        described = repr((__version__, task.function.__name__, arguments))
        own_code = code if any(f"{name}(" in described for name in names) else ""
        key = hashlib.sha256((described + own_code).encode()).hexdigest()[:24]
        if key not in cells:
            with _at(f"cell{where}"):
                cells[key] = Cell(key, arguments, task.check(**arguments))
        entries.append(Entry(variables, model_label, [label for label, _ in group], key))
    used = " ".join([*(text for _, text in [*models, *procedures]), *map(str, options.values())])
    for name in grid:
        if not re.search(rf"\b{name}\b(?!\s*=)", used):
            raise InputError(
                f"In the study's grid: no call or option uses {name}; write it in one, as in BH(q={name})."
            )
    return entries, cells
