"""Writes CSV in which text stays text."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

# Starts with = or @, or with a sign that is not part of a number or a percentage.
_FORMULA = re.compile(r"\s*[=@]|\s*[+-](?![\d.,]*(?:[eE][+-]?\d+)?\s*%?\s*$)")


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_csv(stream: TextIO, header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. None is an empty cell."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
