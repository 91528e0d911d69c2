"""Tests each candidate column against the model so far, at the level that a stream procedure sets."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.numerics.partial_tests import partial_pvalue
from jaxfdr.numerics.runtime import sequential_float64
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.decide import until_rejection
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.vetting import require_levels, require_stream
from jaxfdr.selection import tables
from jaxfdr.selection.fit import GrowingFit, row_squares

if TYPE_CHECKING:
    import pandas as pd

MOST_AT_ONCE = 256
_BLOCK_NUMBERS = 1 << 18
DEFAULT_PROCEDURE = AlphaInvesting(w0=0.5, omega=0.05)


@jax.jit
def _test_block(stream: Stream, state: Any, pvalues: jax.Array, count: jax.Array) -> Any:
    log = jnp.zeros((len(pvalues), 3))
    return until_rejection(stream, state, lambda index: pvalues[index], jnp.int64(0), count, log)


def _some_rows(rows: int, subsample: Any, seed: Any) -> np.ndarray | None:
    """The rows of a subsample, or None for all."""
    size = checks.optional("subsample", subsample, checks.whole, "[20, 1e15]")
    if size is None or size >= rows:
        return None
    return np.sort(np.random.default_rng(checks.seed(seed)).choice(rows, size, replace=False))


class _Steps(NamedTuple):
    """A run of candidates, and for each its p-value, its level, the wealth after it, and its decision."""

    names: Sequence[Hashable]
    numbers: np.ndarray


class Selector:
    """Offer it columns one at a time, and it keeps those whose partial t-test rejects.

    A constant or collinear column is passed over without a test, as is any once the fit is perfect.
    With `sigma` the noise is known, and the tests are z-tests. With `subsample`, that many rows estimate
    each column's overlap with the model. `keep_path=False` drops the only record that grows with the stream.
    """

    def __init__(
        self,
        y: Any,
        procedure: Stream = DEFAULT_PROCEDURE,
        *,
        intercept: bool = True,
        sigma: float | None = None,
        subsample: int | None = None,
        keep_path: bool = True,
        seed: int = 0,
    ) -> None:
        self.procedure = require_stream(procedure)
        self._y = tables.as_column(y, "y").copy()
        self._index = tables.shared_index(None, y, "y")
        self._table_names: Sequence[Hashable] | None = None
        self._has_intercept = checks.flag("intercept", intercept)
        if len(self._y) < 3:
            raise InputError(f"y must have at least 3 numbers, not {len(self._y)}.")
        tables.require_finite(self._y, "y")
        rows = len(self._y)
        self._sigma = checks.optional("sigma", sigma, checks.real, "(0, inf)")
        self._fit = GrowingFit(self._y, self._has_intercept, _some_rows(rows, subsample, seed))
        self._leaves = with_array_leaves(procedure)
        self._path: list[_Steps] | None = [] if keep_path else None
        self.features: list[Any] = []
        self.offered = 0
        self.block_size = int(np.clip(_BLOCK_NUMBERS // rows, 1, MOST_AT_ONCE))
        with sequential_float64():
            self._state = with_array_leaves(self._leaves.init())

    def offer(self, column: Any, name: Hashable = None) -> bool:
        """Tests one column, and says whether it was accepted. Its default name is its place in the stream."""
        name = self.offered if name is None else name
        before = len(self.features)
        self.offer_block(self.checked(column, name)[None], [name])
        return len(self.features) > before

    def checked(self, column: Any, name: Hashable) -> np.ndarray:
        """A column as numbers, if it has one for each row."""
        if not (type(column) is np.ndarray and column.dtype == float and column.ndim == 1):
            what = f"Column {brief(name)}"
            self._index = tables.shared_index(self._index, column, what)
            column = tables.as_column(column, what)
        if len(column) != len(self._y):
            raise InputError(f"Column {brief(name)} has {len(column)} rows, but y has {len(self._y)} rows.")
        return column

    def expect_table(self, columns: tables.Columns) -> None:
        """Checks a table's row labels, and notes its columns so that `predict` can check a matrix."""
        self._index = tables.shared_index(self._index, columns.table, "The candidates")
        self._table_names = columns.names

    def offer_block(self, columns: np.ndarray, names: Sequence[Hashable]) -> None:
        """The same as offering each row of `columns` in turn, for up to `block_size` of them."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = row_squares(columns)
        for index in np.flatnonzero(~(squares < tables.LARGEST_VALUE**2)).tolist():
            tables.require_finite(columns[index], f"Column {brief(names[index])}")
        self.procedure.require_length(self.offered + len(names))
        with sequential_float64():
            while len(names):
                pvalues = self._pvalues(columns, squares)
                tested = _test_block(self._leaves, self._state, pvalues, len(names))
                self._state, done, found, log = jax.device_get(tested)
                made = np.where(np.isnan(pvalues[:done]), 0, log[:done, 0])
                require_levels(self.procedure, made, self.offered + 1)
                self.offered += int(done)
                if self._path is not None:
                    self._path.append(_Steps(names[:done], np.column_stack([pvalues[:done], log[:done]])))
                if found:
                    self._fit.add(columns[done - 1])
                    self.features.append(names[done - 1])
                columns, squares, names = columns[done:], squares[done:], names[done:]

    def _pvalues(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Padded with NaN, so that one shape compiles."""
        fit = self._fit
        effects = np.full(MOST_AT_ONCE, np.nan)
        if self._sigma is None and (fit.freedom < 1 or fit.is_perfect):
            return effects
        effects[: len(columns)] = fit.effects(columns, squares)
        rss = fit.residual @ fit.residual
        return partial_pvalue(effects, rss, fit.freedom, self._sigma, self.procedure.sides, special.betainc)

    @property
    def intercept(self) -> float:
        """The least-squares intercept, or 0 if the fit has none."""
        return float(self._fit.coefficients()[0]) if self._has_intercept else 0.0

    @property
    def coefficients(self) -> np.ndarray:
        """The least-squares coefficients of `features`."""
        return self._fit.coefficients()[int(self._has_intercept) :]

    @property
    def fitted(self) -> np.ndarray:
        """The predictions for the rows of y."""
        return self._y - self._fit.residual

    @property
    def path(self) -> "pd.DataFrame":
        """Each candidate's name, p-value and level, the wealth after it, and whether it was accepted."""
        import pandas as pd

        if self._path is None:
            raise InputError("There is no path, as keep_path is False.")
        numbers = np.vstack([np.empty((0, 4)), *(steps.numbers for steps in self._path)])
        frame = pd.DataFrame(numbers, columns=["pvalue", "level", "wealth", "accepted"])
        names = [name for steps in self._path for name in steps.names]
        frame.insert(0, "feature", pd.Series(names, dtype=object))
        return frame.astype({"accepted": bool})

    def predict(self, data: Any) -> np.ndarray:
        """Predictions for a matrix or DataFrame like the one offered, or a dict from feature to column."""
        return self.intercept + self.transform(data) @ self.coefficients

    def transform(self, data: Any) -> np.ndarray:
        """The accepted features of `data`, as the columns of a matrix. Interactions are multiplied out."""
        return tables.feature_matrix(data, self.features, self._table_names)

    def __repr__(self) -> str:
        terms = list(zip(self.features, self.coefficients, strict=True))
        if self._has_intercept:
            terms.insert(0, ("(intercept)", self.intercept))
        heading = f"{self.procedure} accepted {len(self.features)} of {self.offered:,} candidates."
        return "\n".join([heading, *(f"  {value:12.5g}  {name}" for name, value in terms)])
