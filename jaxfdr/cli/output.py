"""Writes results to stdout, and plots to files."""

import enum
import io
import json
import sys
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfdr.core.errors import InputError
from jaxfdr.core.spreadsheet import write_csv

if TYPE_CHECKING:
    from jaxfdr.core.results import Result

_PLOT_TYPES = (".png", ".pdf", ".svg")


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


def check_plot_path(path: Path | None) -> Path | None:
    """Refuses an unusable path before the work, not after it."""
    if path is None:
        return None
    if path.suffix.lower() not in _PLOT_TYPES:
        raise InputError(f"The plot's name must end in {', '.join(_PLOT_TYPES)}, and {path} does not.")
    if not path.parent.is_dir():
        raise InputError(f"The plot's folder {path.parent} does not exist.")
    return path


def emit(result: Any, form: Format, plot: Path | None = None, further: "Result | None" = None) -> None:
    """Prints a result or a study's results, and saves its plot. All but JSON go on with `further`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    shown = [result] if further is None else [result, further]
    if form is Format.json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif form is Format.csv:
        records = [row for each in shown for row in each.to_dict()["rows"]]
        write_csv(sys.stdout, records[0], (record.values() for record in records))
    else:
        show = str if form is Format.table else methodcaller(f"to_{form}")
        print(*(show(each) for each in shown if each.rows), sep="\n\n")
    if plot is not None:
        result.plot().savefig(plot)
