"""Reads columns of numbers from the user's matrices, DataFrames and dicts."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError, brief

#: Sums of squares of smaller values cannot overflow.
LARGEST_VALUE = 1e100


class Product(tuple):
    """The name of an interaction: the names of its factors."""

    def __str__(self) -> str:
        return " × ".join(map(str, self))


def as_numbers(values: Any, what: str) -> np.ndarray:
    """A float64 array, with NaN for each missing value."""
    # NumPy would drop an imaginary part, and read a missing date as a number.
    if getattr(getattr(values, "dtype", None), "kind", "f") in "cmM":
        raise InputError(f"{what} must hold real numbers, not {values.dtype}.")
    try:
        if hasattr(values, "isna"):
            return values.to_numpy(dtype=float, na_value=np.nan)
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers alone: {error}.") from None


def as_column(values: Any, what: str) -> np.ndarray:
    """A flat float64 array, from a flat list or a table with one column."""
    numbers = as_numbers(values, what)
    if numbers.ndim == 0 or numbers.shape[1:] not in ((), (1,)):
        raise InputError(f"{what} must be one column of numbers, not of shape {numbers.shape}.")
    return numbers if numbers.ndim == 1 else numbers[:, 0]


def shared_index(index: Any, values: Any, what: str) -> Any:
    """The row labels so far, or None. Rows are paired by position, so those of `values` must be the same."""
    if not hasattr(values, "iloc"):
        return index
    if index is not None and not index.equals(values.index):
        raise InputError(f"{what} and the other data have different indexes; align them first.")
    return values.index


def require_finite(values: np.ndarray, what: str) -> None:
    """Refuses a missing or overlarge value, and names its row."""
    bad = np.flatnonzero(~(np.abs(values) < LARGEST_VALUE))
    if bad.size:
        raise InputError(
            f"{what} holds {values[bad[0]]} at index {bad[0]}; drop or fill in such values first."
        )


class Columns:
    """The columns of a matrix or DataFrame of candidates, which is never copied whole."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.names: Sequence[Hashable]
        if hasattr(table, "columns"):
            _require_distinct_numeric_columns(table)
            self.names = list(table.columns)
            self._by_position = table.iloc
            return
        matrix = table if isinstance(table, np.ndarray) else as_numbers(table, "The candidates")
        if matrix.ndim != 2:
            raise InputError(
                "The candidates must be a matrix with a column for each, a DataFrame or a generator."
            )
        self.names = range(matrix.shape[1])
        self._by_position = matrix

    def block(self, start: int, count: int) -> np.ndarray:
        """Up to `count` columns, one in each row."""
        return as_numbers(self._by_position[:, start : start + count], "The candidates").T


def _require_distinct_numeric_columns(frame: Any) -> None:
    repeated = frame.columns[frame.columns.duplicated()]
    if len(repeated):
        raise InputError(f"Several columns are called {brief(repeated[0])}.")
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f"Column {brief(name)} holds {dtype}, not numbers; encode it first.")


def feature_matrix(data: Any, features: Sequence[Hashable], names: Sequence[Hashable] | None) -> np.ndarray:
    """The named columns of a matrix, DataFrame or dict. Interactions are multiplied out.

    `names` are those of the table that was offered, if any: a matrix must have its columns, in its order.
    """
    if len(set(features)) < len(features):
        raise InputError("Several accepted columns have the same name; give each candidate its own.")
    if hasattr(data, "keys"):
        table = data
        rows = len(data) if hasattr(data, "iloc") else len(np.atleast_1d(next(iter(data.values()), ())))
    else:
        matrix = as_numbers(data, "The data")
        if matrix.ndim != 2:
            raise InputError("The data must be a matrix with a row for each observation.")
        rows, width = matrix.shape
        if names is not None and width != len(names):
            raise InputError(f"The data has {width} columns, but the candidates had {len(names)}.")
        table = dict(zip(names or range(width), matrix.T, strict=True))
    index = None

    def column(name: Any) -> np.ndarray:
        nonlocal index
        what = f"Column {brief(name)}"
        if name in table:
            values = as_column(table[name], what)
            if len(values) != rows:
                raise InputError(f"{what} has {len(values)} rows, but the data has {rows}.")
            index = shared_index(index, table[name], what)
            require_finite(values, what)
            return values
        if isinstance(name, Product):
            return np.prod([column(factor) for factor in name], axis=0)
        raise InputError(f"The data has no column {brief(name)}.")

    return np.column_stack([np.empty((rows, 0)), *map(column, features)])
