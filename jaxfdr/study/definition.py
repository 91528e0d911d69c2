"""A checked study and its parts, and how a mistake in its file is located."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, unknown
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.study.tasks import simulation_setup


class Cell(NamedTuple):
    """One call of the task. `key` digests all that its numbers depend on, the replicate count aside.

    `fingerprint` is that of the user's code in it, if there is any and it has one. `place` is where in the
    grid it first stands, and `metrics` name its rows, if the task's check knows them.
    """

    key: str
    arguments: dict[str, Any]
    cost: float
    kept_setup: Setup | None
    fingerprint: str | None
    place: str
    metrics: tuple[str, ...]

    def setup(self) -> Setup:
        """The cell's simulation: the one that was checked, if there was room to keep it."""
        return self.kept_setup or simulation_setup(self.arguments)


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
def located(part: str) -> Iterator[None]:
    """Adds the part of the file to any error about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the study's {part}: {error}") from None


def table_of(value: Any, known: Collection[str]) -> dict[str, Any]:
    """A TOML table that has none but the `known` keys."""
    for key in checks.instance("It", value, dict, "a table of keys"):
        if key not in known:
            raise unknown("key", key, known)
    return value
