"""Takes the numbers to test out of an array, a table or a file, and checks them."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError, brief
from jaxfdr.data.cells import RowName, array_row, numbers_in
from jaxfdr.data.columns import Scale, is_other_logarithm, named_column, scale_of, usual_column
from jaxfdr.data.files import DataFile
from jaxfdr.data.precision import rounding_of

# A sum of probabilities can pass 1 by this much in float32, and 1 minus such a sum can fall below 0.
_ABOVE_ONE = 1e-6
_BELOW_ZERO = 1e-15
_KEYWORDS = {Scale.P: "p", Scale.Z: "z", Scale.T: "t", Scale.E: "evalue", Scale.NEG_LOG10: "neg_log10_p"}
_ALLOWED = {
    Scale.P: "a p-value from 0 to 1 (other scales need the z, neg_log10 or evalues option)",
    Scale.E: "an e-value, as those are at least 0",
    Scale.NEG_LOG10: "a value of -log10 p, as those are at least 0",
    Scale.LOG10: "a value of log10 p, as those are at most 0",
}


class _Frame:
    """A pandas DataFrame, read as a file's table is."""

    row_name = staticmethod(array_row)

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def numbers(self, place: int, can_be_large: bool = False) -> np.ndarray:
        return numbers_in(np.asarray(self.labels(place)), array_row, can_be_large)

    def dtype(self, place: int) -> np.dtype:
        return np.asarray(self.labels(place)).dtype

    def labels(self, place: int) -> Any:
        return self.frame.iloc[:, place]

    def to_frame(self) -> Any:
        return self.frame.copy()


@dataclasses.dataclass(eq=False)
class Source:
    """The tests as a flat array of z-scores, if that is their `scale`, or else of p-values.

    `rounding` is the relative error of their type. `columns` is the table that they stood in, with `names`,
    or else the flat array as it was given in its `shape`. `evalues` are the tests, if they were given so.
    """

    values: Any
    rounding: float
    scale: Scale
    columns: Any = None
    shape: tuple[int, ...] = ()
    names: list[Any] | None = None
    column: Any = None
    evalues: Any = None

    @property
    def is_z(self) -> bool:
        return self.scale is Scale.Z

    def to_frame(self) -> Any:
        import pandas as pd

        return (
            pd.DataFrame({_KEYWORDS[self.scale]: self.columns})
            if self.names is None
            else self.columns.to_frame()
        )

    def row_name(self, index: int) -> str:
        return _array_namer(self.shape)(index) if self.names is None else self.columns.row_name(index)

    def place(self, name: Any) -> int:
        """Where another column of the table is."""
        if self.names is None:
            raise InputError(f"The column {brief(name)} needs a table or a file.")
        return named_column(self.names, name, numbered=not isinstance(self.columns, _Frame))


def read_source(data: Any, scale: Scale | None, column: Any, takes_evalues: Callable[[], bool]) -> Source:
    """Without a `scale`, an array holds p-values, and a table's column holds what its name says."""
    if isinstance(data, DataFile):
        table = data.open(column)
        if table.is_text and table.schema.names == [""]:
            table.rename([_KEYWORDS[scale or Scale.P]])
        return _from_table(table, table.schema.names, scale, column, takes_evalues())
    pandas = sys.modules.get("pandas")  # only a caller who has loaded it can have a table
    if pandas and isinstance(data, pandas.Series):
        data = data.to_frame(_KEYWORDS[scale or Scale.P]) if data.name is None else data.to_frame()
        column = data.columns[0] if column is None else column
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_table(_Frame(data), list(data.columns), scale, column, takes_evalues())
    if column is not None:
        raise InputError("The column option needs a table or a file.")
    array, scale = array_of(data, "The tests must be an array, a table or a file"), scale or Scale.P
    row_name = _array_namer(array.shape)
    given = numbers_in(array.reshape(-1), row_name, scale is Scale.E)
    rounding = rounding_of(data.dtype if isinstance(data, np.ma.MaskedArray) else array.dtype)
    return _source(given, scale, rounding, row_name, given, array.shape)


def array_of(values: Any, demand: str) -> np.ndarray:
    """An array with at least one axis, in which a masked value is None."""
    try:
        array = np.asarray(values.tolist() if isinstance(values, np.ma.MaskedArray) else values)
    except ValueError:
        raise InputError(f"{demand}, with rows of equal length.") from None
    if not array.ndim:
        raise InputError(f"{demand}, not {brief(values)}.")
    return array


def _array_namer(shape: tuple[int, ...]) -> Callable[[int], str]:
    if len(shape) == 1:
        return array_row
    return lambda index: f"Index {tuple(map(int, np.unravel_index(index, shape)))}"


def _from_table(
    table: Any, names: list[Any], stated: Scale | None, column: Any, takes_evalues: bool
) -> Source:
    if column is None:
        place = usual_column(names, stated, takes_evalues, lambda place: _has_fractions(table.labels(place)))
    else:
        place = named_column(names, column, numbered=not isinstance(table, _Frame))
    name = names[place]
    scale = stated or scale_of(names, place)
    if scale is None and is_other_logarithm(name):
        raise InputError(
            f"{brief(name)} looks like a logarithm; if it is -log10 p, give the neg_log10 option."
        )
    if stated is None and scale is Scale.E and not takes_evalues:
        raise InputError(
            f"If {brief(name)} holds e-values for testing, which BLAST's are not, give the evalues option; "
            "if it holds p-values, rename it."
        )
    scale = scale or Scale.P
    given = table.numbers(place, scale is Scale.E)
    if scale is Scale.LOG10 and 2 * np.count_nonzero(given < 0) <= np.count_nonzero(np.abs(given) > 0):
        scale = Scale.NEG_LOG10
    rounding = rounding_of(table.dtype(place))
    return _source(given, scale, rounding, table.row_name, table, given.shape, names, name)


def _has_fractions(cells: Any) -> bool:
    return cells.empty or cells.astype(str).str.contains(r"[.,]\d|\d[eE]-\d|\d ?%").any()


def _source(given: np.ndarray, scale: Scale, rounding: float, row_name: RowName, *origin: Any) -> Source:
    source = Source(_tests(given, scale, row_name), rounding, scale, *origin)
    source.evalues = given if scale is Scale.E else None
    return source


def as_pvalues(values: Any, scale: Scale) -> Any:
    """P-values from e-values or logarithms, in NumPy or JAX. One below the least float is 0."""
    xp = values.__array_namespace__()
    if scale is Scale.E:
        return 1 / xp.maximum(values, 1)
    with np.errstate(under="ignore"):
        return 10.0 ** -xp.abs(values)


def _tests(given: np.ndarray, scale: Scale, row_name: RowName) -> np.ndarray:
    """The values to test. Refuses an impossible value, and names its row."""
    if scale in (Scale.Z, Scale.T) or not len(given):
        return given
    if scale is Scale.P:
        if np.fmin.reduce(given) >= 0 and np.fmax.reduce(given) <= 1:
            return given
        bad = (given < -_BELOW_ZERO) | (given > 1 + _ABOVE_ONE)
    else:
        bad = (-given if scale is Scale.LOG10 else given) < (0 if scale is Scale.E else -_ABOVE_ONE)
    if bad.any():
        first = int(bad.argmax())
        raise InputError(f"{row_name(first)} holds {given[first]}, which is not {_ALLOWED[scale]}.")
    return given.clip(0, 1) if scale is Scale.P else as_pvalues(given, scale)
