"""Finds the column of p-values or z-scores in a table, and reads its numbers."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief, unknown

#: The line of a file on which each row ends, or None for rows that come from no file.
Lines = Sequence[int] | None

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
    plain = plain_name(wanted)
    return exact or [index for index, name in enumerate(names) if plain and plain_name(name) == plain]


def choose_column(names: Sequence[Any], wanted: Any, z: bool) -> int:
    """The one column to test."""
    found = matching_columns(names, wanted, z)
    if len(found) == 1:
        return found[0]
    if wanted is not None:
        if found:
            raise InputError(f"Several columns are called {brief(wanted)}; rename all but one.")
        raise unknown("column", wanted, map(str, names))
    if len(names) == 1:
        return 0
    listed = brief([names[index] for index in found] or list(names), width=120)
    raise InputError(f"Cannot tell which column to test among {listed}; name it with the column option.")


def read_number(text: str) -> float | None:
    """A number as people type it, NaN for a mark of a missing value, or None for any other text.

    A comma is a decimal comma: no p-value or z-score runs into thousands.
    """
    if _NUMBER.fullmatch(text):  # as nearly every cell is
        return float(text)
    text = text.strip().casefold().replace("−", "-").replace(",", ".")
    if text in _MISSING:
        return math.nan
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(digits):
        return None
    return float(digits) / 100 if text.endswith("%") else float(digits)


def numbers_in(values: Any, lines: Lines) -> np.ndarray:
    """A flat float64 array, with NaN for each missing value."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    array = checks.flat_array(values)
    if array is None:
        raise InputError(f"The tests must be a flat list, a table or a file, not {brief(values)}.")
    if array.dtype.kind in "iuf":
        return array.astype(np.float64, copy=False)
    cells = array.tolist()
    numbers = [read_number(str(cell)) for cell in cells]
    if None in numbers:
        index = numbers.index(None)
        raise InputError(f"{row_name(index, lines)} holds {brief(cells[index])}, which is not a number.")
    return np.array(numbers, np.float64)


def row_name(index: int, lines: Lines) -> str:
    """How a message names a row: by its line in a file, or by its position."""
    place = f"index {index}" if lines is None else f"line {lines[index]}"
    return f"Row {index + 1} ({place})"
