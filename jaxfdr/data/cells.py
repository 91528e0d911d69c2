"""Reads the numbers in a column's cells, as tools write them and people type them."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError, brief

#: How a message names the row at an index.
RowName = Callable[[int], str]

MISSING = ("", "NA", "N/A", "#N/A", "#NA", "<NA>", "NaN", "-nan", "null", "None", ".", "-", "–", "—")
_MISSING = {mark.casefold() for mark in MISSING}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)")
_PLAIN_MARKS = str.maketrans("−,．", "-..")
_MAYBE_THOUSANDS = r"\s*[1-9]\d{0,2}%s\d{3}\s*"


def read_number(text: str) -> float | None:
    """A number, NaN for a mark of a missing value, or None for any other text. A comma is a decimal comma."""
    if _NUMBER.fullmatch(text):  # as nearly every cell is
        return float(text)
    text = text.strip().casefold().translate(_PLAIN_MARKS)
    if text in _MISSING:
        return math.nan
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(digits):
        return None
    return float(digits) / 100 if text.endswith("%") else float(digits)


def numbers_in(array: np.ndarray, row_name: RowName, can_be_large: bool = False) -> np.ndarray:
    """A flat array as float64, with NaN for each missing value.

    No p-value or z-score runs into thousands. Where a value `can_be_large`, 1,250 may be one of two numbers.
    """
    if array.dtype.kind in "iuf":
        return array.astype(np.float64, copy=False)
    cells = array.tolist()
    numbers = [read_number(str(cell)) for cell in cells]
    if None in numbers:
        index = numbers.index(None)
        advice = _advice(str(cells[index]))
        raise InputError(f"{row_name(index)} holds {brief(cells[index])}, which is not a number; {advice}.")
    if can_be_large:
        _refuse_thousands(list(map(str, cells)), row_name)
    return np.array(numbers, np.float64)


def _advice(cell: str) -> str:
    """What to do about a cell. To leave a test out would lower n, and so flatter the others."""
    if bound := re.fullmatch(r"\s*[pP]?\s*(?:<=?|≤)\s*([\d.,]+(?:[eE]-?\d+)?)\W*", cell):
        return f"export the exact values, or for a p-value write its bound, {bound[1]}, which is conservative"
    if re.fullmatch(r"(?i)\s*(?:n\.?s\.?|p?\s*[>≥].*)\s*", cell):
        return "export the exact values, or for a p-value write 1, which is conservative"
    if re.search(r"\d\s*[*†‡]", cell):
        return "remove the marks after the numbers"
    return "correct it, or leave the cell empty if no test was made"


def _refuse_thousands(cells: list[str], row_name: RowName) -> None:
    """A comma is decimal if some cell shows that, and a point may then mark thousands."""
    comma, point = re.compile(_MAYBE_THOUSANDS % ","), re.compile(_MAYBE_THOUSANDS % r"\.")
    doubtful = point if any("," in cell and not comma.fullmatch(cell) for cell in cells) else comma
    for index, cell in enumerate(cells):
        if doubtful.fullmatch(cell):
            raise InputError(
                f"{row_name(index)} holds {brief(cell)}, which may be in thousands or not; "
                "write the column with decimal points and no other marks."
            )


def array_row(index: Any) -> str:
    """How a message names a row that comes from no file."""
    return f"Row {index + 1} (index {index})"
