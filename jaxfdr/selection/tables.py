"""Reads columns of numbers from the user's matrices, DataFrames and dicts."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxfdr.errors import InputError, brief

#: Sums of squares of smaller values cannot overflow.
LARGEST_VALUE = 1e100


class Product(tuple):
    """The name of an interaction: the names of its factors."""

    def __str__(self) -> str:
        return " × ".join(map(str, self))


def as_numbers(values: Any, what: str) -> np.ndarray:
    """A float64 array, with NaN for each missing value."""
    try:
        if hasattr(values, "isna"):
            return values.to_numpy(dtype=float, na_value=np.nan)
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers alone: {error}.") from None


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


def feature_matrix(data: Any, features: Sequence[Hashable]) -> np.ndarray:
    """The named columns of a matrix, DataFrame or dict. Interactions are multiplied out."""
    is_named = hasattr(data, "keys")
    table = data if is_named else as_numbers(data, "The data").T
    if not is_named and table.ndim != 2:
        raise InputError("The data must be a matrix with a row for each observation.")

    def column(name: Any) -> np.ndarray:
        if name in table if is_named else isinstance(name, int) and name < len(table):
            what = f"Column {brief(name)}"
            values = as_numbers(table[name], what)
            require_finite(values, what)
            return values
        if isinstance(name, Product):
            return np.prod([column(factor) for factor in name], axis=0)
        raise InputError(f"The data has no column {brief(name)}.")

    rows = len(next(iter(data.values()), ())) if isinstance(data, dict) else len(data)
    return np.column_stack([np.empty((rows, 0)), *map(column, features)])
