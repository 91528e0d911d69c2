"""Writes results to stdout, and plots to files."""

import csv
import enum
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from jaxfdr.errors import InputError

if TYPE_CHECKING:
    from jaxfdr.results import Result

_PLOT_TYPES = (".png", ".pdf", ".svg")


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def check_plot_path(path: Path | None) -> Path | None:
    """Refuses an unusable path before the work, not after it."""
    if path is not None and path.suffix.lower() not in _PLOT_TYPES:
        raise InputError(f"The plot's name must end in {', '.join(_PLOT_TYPES)}, and {path} does not.")
    if path is not None and not path.parent.is_dir():
        raise InputError(f"The plot's folder {path.parent} does not exist.")
    return path


def emit(result: "Result", form: Format, plot: Path | None, *further: "Result") -> None:
    """Prints `result` and saves its plot. Tables and CSV go on with the `further` results."""
    if form is Format.json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif form is Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(result.rows[0]._fields)
        rows = (row for each in (result, *further) for row in each.rows)
        writer.writerows(["" if cell != cell else cell for cell in row] for row in rows)
    else:
        print(*(each for each in (result, *further) if each.rows), sep="\n\n")
    if plot is not None:
        result.plot().savefig(plot)
