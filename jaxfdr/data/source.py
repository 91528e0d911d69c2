"""Takes the numbers to test out of an array, a table or a file, and checks them."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.data.columns import Lines, choose_column, names_z, numbers_in, row_name
from jaxfdr.data.files import read_table
from jaxfdr.data.precision import rounding_of


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """The numbers to test, and what stood beside them. `rounding` is the relative error of their type."""

    values: Any
    rounding: float
    is_z: bool
    columns: Any
    index: Any = None


def read_source(data: Any, is_z: bool, column: Any) -> Source:
    """A table's column holds z-scores if `is_z` or its name says so."""
    if isinstance(data, str | os.PathLike):
        frame, lines = read_table(Path(data), column, is_z)
        return _from_frame(frame, is_z, column, lines)
    pandas = sys.modules.get("pandas")  # only a caller who has loaded it can have a table
    if pandas and isinstance(data, pandas.Series):
        data = data.to_frame("z" if is_z else "p") if data.name is None else data.to_frame()
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_frame(data, is_z, column)
    if column is not None:
        raise InputError("The column option needs a table or a file.")
    values, rounding = _checked_numbers(data, is_z)
    return Source(values, rounding, is_z, {"z" if is_z else "p": values})


def _from_frame(frame: Any, is_z: bool, column: Any, lines: Lines = None) -> Source:
    place = choose_column(list(frame.columns), column, is_z)
    is_z = is_z or names_z(frame.columns[place])
    return Source(*_checked_numbers(frame.iloc[:, place], is_z, lines), is_z, frame, frame.index)


def _checked_numbers(cells: Any, is_z: bool, lines: Lines = None) -> tuple[np.ndarray, float]:
    """The values and their rounding. Refuses an impossible p-value or z-score, and names its row."""
    values = numbers_in(cells, lines)
    bad = np.isinf(values) if is_z else (values < 0) | (values > 1)
    if bad.any():
        first = int(bad.argmax())
        kind = "a finite z-score" if is_z else "a p-value from 0 to 1 (z-scores need the z option)"
        raise InputError(f"{row_name(first, lines)} holds {values[first]}, which is not {kind}.")
    return values, rounding_of(np.asarray(cells).dtype)
