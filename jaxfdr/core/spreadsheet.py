"""Writes CSV in which text stays text."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

# Python and Arrow both read these patterns.
#: Text that starts so may be run by a spreadsheet,
FORMULA_START = r"^\s*[=@+-]"
#: unless it is a number, a percentage, or nothing but signs, as the direction of effects in METAL is.
HARMLESS = r"(?i)^\s*[+-](?:(?:[\d.,]+(?:e[+-]?\d+)?)?\s*%?|inf|infinity|nan|[+?-]+)\s*$"


def as_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(value, str) and re.match(FORMULA_START, value) and not re.match(HARMLESS, value)
    return f"'{value}" if is_formula else value


def write_csv(
    stream: TextIO, header: Iterable[Any], rows: Iterable[Iterable[Any]], separator: str = ","
) -> None:
    """None is an empty cell."""
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows(map(as_text, row) for row in rows)
