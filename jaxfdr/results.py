"""Tidy rows of figures, and the tables that show them."""

import dataclasses
import html
import math
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxfdr.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_WIDEST_HEADING = 100


class Row(NamedTuple):
    """One figure. `low` and `high` are a 95% interval if it is simulated, and an error bracket if not."""

    model: str
    procedure: str
    metric: str
    estimate: float
    stderr: float
    low: float
    high: float


def bracketed(model: str, procedure: str, metric: str, value: Any, error: Any) -> Row:
    """The row of a computed figure."""
    value, error = float(value), float(error)
    return Row(
        model, procedure, metric, value, 0.0 if value == value else value, value - error, value + error
    )


def rounded_cells(row: Row) -> list[str]:
    """The row's numbers, rounded to two digits of their uncertainty."""
    if math.isnan(row.estimate):
        return [row.metric, "n/a", "", "", ""]
    if math.isnan(row.stderr):
        return [row.metric, f"{row.estimate:.3g}", "n/a", "", ""]
    size, uncertainty = max(abs(row.low), abs(row.high)), row.stderr or (row.high - row.low) / 2
    form = ".8g"
    if uncertainty > 0:
        place = math.floor(math.log10(max(uncertainty, 1e-7 * size))) - 1
        form = f".{max(0, -place)}f" if size > 1e-4 else f".{max(1, math.floor(math.log10(size)) - place)}e"
    estimate, low, high = (format(number, form) for number in (row.estimate, row.low, row.high))
    return [row.metric, estimate, format(row.stderr, form if row.stderr else "g"), low, high]


def shorten(label: str, width: int = _WIDEST_HEADING) -> str:
    """A label that fits a line."""
    return label if len(label) <= width else label[: width - 3] + "..."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result:
    """Figures for one model and one or more procedures."""

    rows: tuple[Row, ...]
    note: str

    def get(self, metric: str, procedure: Any = None) -> Row:
        """One row. Name the procedure, by itself or by its index, if there are several."""
        rows = [row for row in self.rows if row.metric == metric]
        if not rows:
            raise unknown("metric", metric, dict.fromkeys(row.metric for row in self.rows))
        return rows[procedure_index([row.procedure for row in rows], procedure)]

    def to_frame(self) -> "pd.DataFrame":
        """The rows as a tidy pandas frame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Row._fields)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values. An undefined figure is None."""
        rows = [{k: None if v != v else v for k, v in row._asdict().items()} for row in self.rows]
        return {"rows": rows, "note": self.note}

    def plot(self) -> "Figure":
        """A panel for each metric, with each procedure's interval."""
        from jaxfdr.plots.metrics import plot_metrics

        return plot_metrics(self.rows)

    def __repr__(self) -> str:
        header = list(Row._fields[2:])
        widths = [
            max(map(len, column)) for column in zip(header, *map(rounded_cells, self.rows), strict=True)
        ]
        lines = [shorten(row.model) for row in self.rows[:1]] + [self.note]
        for procedure, rows in groupby(self.rows, lambda row: row.procedure):
            lines += ["", shorten(procedure, 2 * _WIDEST_HEADING)]
            for name, *numbers in [header, *map(rounded_cells, rows)]:
                padded = (text.rjust(width) for text, width in zip(numbers, widths[1:], strict=True))
                lines.append("  ".join(["", name.ljust(widths[0]), *padded]).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def procedure_index(labels: Sequence[str], procedure: Any) -> int:
    """Where a procedure stands among `labels`. It is given as itself, as its label, or as an index."""
    if procedure is None and len(labels) == 1:
        return 0
    if isinstance(procedure, int) and -len(labels) <= procedure < len(labels):
        return procedure % len(labels)
    if str(procedure) not in labels:
        raise InputError(f"Name one of the procedures, or give its index: {shorten(', '.join(labels))}.")
    return labels.index(str(procedure))
