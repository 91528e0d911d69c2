"""Tidy rows of figures, and the tables that show them."""

import dataclasses
import functools
import html
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxfdr.core.errors import InputError, shorten, unknown
from jaxfdr.core.functions import name_of
from jaxfdr.core.tables import Cell, Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_WIDEST_PROCEDURE = 200
_FINEST_RELATIVE_ERROR = 1e-7
_LEAST_WITHOUT_EXPONENT = 1e-4

#: One metric's name, several, or None for all.
Metrics = str | Iterable[str] | None

#: The columns of a `Row` that hold numbers.
NUMBERS = ("estimate", "stderr", "low", "high")


class Row(NamedTuple):
    """One figure. `low` and `high` are a 95% interval if it is simulated, and an error bracket if not.

    `figure_kind` is "simulated" or "computed", and then whatever else a reader must know to quote the
    figure, as in "computed; lower bound on the worst case". So that survives in any table.
    """

    model: str
    procedure: str
    metric: str
    estimate: float
    stderr: float
    low: float
    high: float
    figure_kind: str = "simulated"

    def qualified(self, caveat: str, applies: bool = True) -> "Row":
        """The row with `caveat` added to its kind, if it `applies`."""
        return self._replace(figure_kind=f"{self.figure_kind}; {caveat}") if applies else self

    def to_json(self) -> dict[str, Any]:
        """The row with None for NaN, which JSON lacks."""
        return {name: None if value != value else value for name, value in self._asdict().items()}

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Row":
        """Undoes `to_json`, and passes over any other columns."""
        return Row._make(math.nan if record[name] is None else record[name] for name in Row._fields)


def bracketed(model: str, procedure: str, metric: str, value: Any, error: Any, met: bool = True) -> Row:
    """The row of a computed figure. `met` says whether its error is within the tolerance."""
    value = float(value)
    error = float(error)
    stderr = math.nan if math.isnan(value) else 0.0
    row = Row(model, procedure, metric, value, stderr, value - error, value + error, "computed")
    return row.qualified("tolerance not met", not met)


def rounded_cells(row: Row) -> list[str]:
    """The row's numbers, rounded to two digits of their uncertainty."""
    if math.isnan(row.estimate):
        return [row.metric, "n/a", "", "", ""]
    if math.isnan(row.stderr):
        return [row.metric, f"{row.estimate:.3g}", "n/a", "", ""]
    form = _number_format(row)
    estimate, low, high = (format(number, form) for number in (row.estimate, row.low, row.high))
    return [row.metric, estimate, format(row.stderr, form if row.stderr else "g"), low, high]


def table_cell(row: Row) -> Cell:
    """A simulated figure with its standard error, or a computed one with its numerical error."""
    kind, *caveats = row.figure_kind.split("; ")
    _, text, stderr, _, _ = rounded_cells(row)
    if kind == "simulated" and stderr:
        text += f" ({stderr})"
    elif (error := max(row.high - row.estimate, row.estimate - row.low)) > 0:
        text += f" ± {error:.2g}"
    return Cell(text, tuple(caveats))


def _number_format(row: Row) -> str:
    size = max(abs(row.low), abs(row.high))
    uncertainty = row.stderr or (row.high - row.low) / 2
    if not uncertainty > 0:
        return ".8g"
    last_place = math.floor(math.log10(max(uncertainty, _FINEST_RELATIVE_ERROR * size))) - 1
    if size > _LEAST_WITHOUT_EXPONENT:
        return f".{max(0, -last_place)}f"
    return f".{max(1, math.floor(math.log10(size)) - last_place)}e"


class ShownAsText:
    """A notebook shows the same table as a terminal."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result:
    """Figures for one model and one or more procedures."""

    rows: tuple[Row, ...]
    note: str
    #: Why this engine and path were chosen, and what would be faster.
    why: str = dataclasses.field(default="", kw_only=True)
    #: Each procedure's own name, where the rows hold its label.
    names: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    def get(self, metric: str, procedure: Any = None) -> Row:
        """One row. Name the procedure, by itself, its label or its index, if there are several."""
        rows = [row for row in self.rows if row.metric == metric]
        if not rows:
            raise unknown("metric", metric, dict.fromkeys(row.metric for row in self.rows))
        return rows[self._index([row.procedure for row in rows], procedure)]

    def _index(self, labels: Sequence[str], procedure: Any) -> int:
        name = name_of(procedure) if callable(procedure) else str(procedure)
        if name not in labels and self.names.count(name) == 1:
            return self.names.index(name)
        return procedure_index(labels, name if callable(procedure) else procedure)

    def to_frame(self) -> "pd.DataFrame":
        """The rows as a tidy pandas frame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Row._fields)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values. An undefined figure is None."""
        return {"rows": [row.to_json() for row in self.rows], "note": self.note, "why": self.why}

    def to_markdown(self, metrics: Metrics = None) -> str:
        """A row for each procedure, and a column of "estimate (standard error)" for each of `metrics`."""
        return self._table(metrics).markdown()

    def to_latex(self, metrics: Metrics = None) -> str:
        """The table of `to_markdown` as a LaTeX tabular, which needs the package booktabs."""
        return self._table(metrics).latex()

    def _row_keys(self) -> list[dict[str, Any]]:
        """What heads each figure's row in a table: its procedure, and any column that a subclass adds."""
        return [
            {name: value for name, value in record.items() if name == "procedure" or name not in Row._fields}
            for record in self.to_dict()["rows"]
        ]

    def _table(self, metrics: Metrics) -> Table:
        columns, keys = chosen_metrics(self.rows, metrics), self._row_keys()
        entries = (
            (list(each.values()), row.metric, table_cell(row))
            for each, row in zip(keys, self.rows, strict=True)
            if row.metric in columns
        )
        return Table.of(list(keys[0]) if keys else ["procedure"], columns, entries)

    def plot(self, *others: "Result", **options: Any) -> "Figure":
        """A matplotlib figure of the result. Simulated and exact figures take `metrics` and `title`.

        A sweep also takes `x` and `log`. A feasible set takes `others` to overlay, and `heights`.
        """
        return draw(self, *others, **options)

    def _repr_html_(self) -> str:
        text = repr(self)
        table = self._table(None).html(caption=" ".join(self._opening()[0].split()))
        return f"{table}\n<details><summary>As text</summary><pre>{html.escape(text)}</pre></details>"

    def _opening(self) -> list[str]:
        """The lines above the figures."""
        return [shorten(row.model) for row in self.rows[:1]] + [self.note]

    def __repr__(self) -> str:
        header = ["metric", *NUMBERS]
        columns = zip(header, *map(rounded_cells, self.rows), strict=True)
        widths = [max(map(len, column)) for column in columns]
        lines = self._opening()
        for procedure, rows in groupby(self.rows, lambda row: row.procedure):
            lines += ["", shorten(procedure, _WIDEST_PROCEDURE)]
            for name, *numbers in [header, *map(rounded_cells, rows)]:
                padded = (text.rjust(width) for text, width in zip(numbers, widths[1:], strict=True))
                lines.append("  ".join(["", name.ljust(widths[0]), *padded]).rstrip())
        return "\n".join(lines)


@functools.singledispatch
def draw(result: Any, *others: Any, **options: Any) -> "Figure":
    """`jaxfdr.plots` registers a drawing for each kind of result, so no result need know of it."""
    raise TypeError(f"There is no plot of a {type(result).__name__}.")


def chosen_metrics(rows: Sequence[Row], metrics: Metrics) -> list[str]:
    """The names of `metrics`, each of which must be among the rows."""
    known = list(dict.fromkeys(row.metric for row in rows))
    if metrics is None or not known:
        return known
    several = isinstance(metrics, Iterable) and not isinstance(metrics, str)
    names: list[Any] = [getattr(each, "name", each) for each in (metrics if several else [metrics])]
    names = [name_of(each) if callable(each) else each for each in names]
    if not names:
        raise InputError("Choose at least one metric.")
    for name in names:
        if name not in known:
            raise unknown("metric", name, known)
    return list(dict.fromkeys(names))


def procedure_index(labels: Sequence[str], procedure: Any) -> int:
    """Where a procedure stands among `labels`. It is given as itself, as its label, or as an index."""
    if procedure is None and len(labels) == 1:
        return 0
    if isinstance(procedure, int) and -len(labels) <= procedure < len(labels):
        return procedure % len(labels)
    if str(procedure) not in labels:
        raise InputError(f"Name one of the procedures, or give its index: {shorten(', '.join(labels))}.")
    return labels.index(str(procedure))
