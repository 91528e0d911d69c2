"""Finds the column of p-values or z-scores in a table, and reads its numbers."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfdr.errors import InputError, brief, unknown

_P_NAMES = {"p", "pval", "pvals", "pvalue", "pvalues", "rawp", "prt", "prz"}
_Z_NAMES = {"z", "zval", "zvalue", "zvalues", "zscore", "zscores", "zstat"}
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "-", "–", "—"}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)")


def plain_name(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def names_z(name: object) -> bool:
    """Whether a column's name says that it holds z-scores."""
    return plain_name(name) in _Z_NAMES


def matching_columns(names: Sequence[Any], wanted: Any, z: bool) -> list[int]:
    """The columns called `wanted`, or else those with a usual name for z-scores or (unless `z`) p-values."""
    if wanted is None:
        usual = _Z_NAMES if z else _P_NAMES | _Z_NAMES
        return [index for index, name in enumerate(names) if plain_name(name) in usual]
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [
        index for index, name in enumerate(names) if plain_name(name) == plain_name(wanted) != ""
    ]


def choose_column(names: Sequence[Any], wanted: Any, z: bool) -> int:
    """The one column to test."""
    found = matching_columns(names, wanted, z)
    if len(found) == 1 or (not found and wanted is None and len(names) == 1):
        return found[0] if found else 0
    if not found and wanted is not None:
        raise unknown("column", wanted, map(str, names))
    if wanted is not None:
        raise InputError(f"Several columns are called {brief(wanted)}; rename all but one.")
    listed = brief([names[index] for index in found] or list(names), 120)
    raise InputError(f"Cannot tell which column to test among {listed}; name it with the column option.")


def read_number(text: str) -> float | None:
    """A number as people type it, NaN for a mark of a missing value, or None for any other text.

    A comma is a decimal comma: no p-value or z-score runs into thousands.
    """
    text = text.strip().casefold().replace("−", "-").replace(",", ".")
    if text in _MISSING:
        return math.nan
    digits = text.removesuffix("%").rstrip()
    return float(digits) / (1 if digits == text else 100) if _NUMBER.fullmatch(digits) else None


def numbers_in(values: Any, rows: "RowNames") -> np.ndarray:
    """A flat float64 array, with NaN for each missing value."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.asarray(None)
    if array.ndim != 1:
        raise InputError(f"The tests must be a flat list, a table or a file, not {brief(values)}.")
    if array.dtype.kind in "iuf":
        return array.astype(np.float64, copy=False)
    numbers = [read_number(str(cell)) for cell in array.tolist()]
    if None in numbers:
        index = numbers.index(None)
        raise InputError(f"{rows.name(index)} holds {brief(array.tolist()[index])}, which is not a number.")
    return np.array(numbers, np.float64)


class RowNames:
    """How a message names a row: by its line in a file, or by its position."""

    def __init__(self, lines: Sequence[int] | None = None) -> None:
        self.lines = lines

    def name(self, index: int) -> str:
        if self.lines is None:
            return f"Row {index + 1} (index {index})"
        return f"Row {index + 1} (line {self.lines[index]})"
