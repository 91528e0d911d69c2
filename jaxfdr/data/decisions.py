"""`apply`, and its result."""

import dataclasses
import html
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr import checks
from jaxfdr.data.columns import RowNames, choose_column, names_z, numbers_in
from jaxfdr.data.compute import concrete_results, traced_results
from jaxfdr.data.files import read_table
from jaxfdr.errors import InputError
from jaxfdr.procedures.adaptive import Storey
from jaxfdr.procedures.base import Procedure, require_procedure

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Decisions:
    """A procedure's results, in the order of the input. A missing test is not rejected, and NaN elsewhere.

    `adjusted` is the least q or alpha at which a battery rejects the test, `levels` is the level at which
    a stream made it, and `estimates` needs z-scores. `details` holds the rest, such as "pi0".
    """

    rejected: Any
    pvalues: Any
    adjusted: Any
    levels: Any
    estimates: Any
    details: dict[str, Any]
    procedure: str = dataclasses.field(metadata={"static": True})
    source: Any = dataclasses.field(metadata={"static": True})

    def to_frame(self) -> "pd.DataFrame":
        """The input's columns, then the results. A name that is taken gets the suffix _jaxfdr."""
        import pandas as pd

        frame = pd.DataFrame(self.source.columns, index=self.source.index).copy()
        rejected = pd.arrays.BooleanArray(np.asarray(self.rejected), np.isnan(self.pvalues))
        columns: dict[str, Any] = {"pvalue": self.pvalues if self.source.is_z else None, "rejected": rejected}
        columns |= {"adjusted": self.adjusted, "level": self.levels, "estimate": self.estimates}
        for name, values in (columns | self.details).items():
            while name in frame.columns:
                name += "_jaxfdr"
            if np.ndim(values):
                frame[name] = values
        return frame

    @property
    def summary(self) -> str:
        """One line: how many were rejected, and what was estimated on the way."""
        missing = int(np.isnan(self.pvalues).sum())
        parts = [
            f"{self.procedure} rejects {np.sum(self.rejected):,} of {len(self.pvalues) - missing:,} tests"
        ]
        parts += [f"{missing:,} missing"] * (missing > 0)
        parts += [f"{name} = {value:.4g}" for name, value in self.details.items() if not np.ndim(value)]
        return "; ".join(parts) + "."

    def __repr__(self) -> str:
        concrete = isinstance(self.rejected, np.ndarray)
        return (
            f"{self.summary}\n{self.to_frame().to_string(max_rows=20)}"
            if concrete
            else f"Decisions of {self.procedure}"
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@dataclasses.dataclass(frozen=True, eq=False)
class _Source:
    """The numbers to test, and what stood beside them."""

    values: Any
    is_z: bool
    columns: Any
    index: Any = None


def _read(data: Any, is_z: bool, column: Any) -> _Source:
    pandas, rows = sys.modules.get("pandas"), RowNames()
    if isinstance(data, str | os.PathLike):
        table, pandas = read_table(Path(data), column, is_z), import_module("pandas")
        data, rows = pandas.DataFrame(table.rows, columns=table.names, dtype=object), RowNames(table.lines)
    elif pandas and isinstance(data, pandas.Series):
        data = data.to_frame("z" if is_z else "p") if data.name is None else data.to_frame()
    if pandas and isinstance(data, pandas.DataFrame):
        place = choose_column(list(data.columns), column, is_z)
        source = _Source(
            numbers_in(data.iloc[:, place], rows), is_z or names_z(data.columns[place]), data, data.index
        )
    elif column is not None:
        raise InputError("The column option needs a table or a file.")
    else:
        values = numbers_in(data, rows)
        source = _Source(values, is_z, {"z" if is_z else "p": values})
    require_valid(source.values, source.is_z, rows)
    return source


def require_valid(values: np.ndarray, is_z: bool, rows: RowNames) -> None:
    """Refuses an impossible p-value or z-score, and names its row."""
    bad = np.isinf(values) if is_z else (values < 0) | (values > 1)
    if bad.any():
        kind = "a finite z-score" if is_z else "a p-value from 0 to 1 (z-scores need the z option)"
        raise InputError(f"{rows.name(int(bad.argmax()))} holds {values[bad.argmax()]}, which is not {kind}.")


def apply(
    procedure: Procedure, pvalues: Any = None, *, z: Any = None, column: Any = None, sigma: float = 1.0
) -> Decisions:
    """Runs `procedure` on p-values, or on z-scores with standard deviation `sigma`.

    Either can be an array, a pandas Series or DataFrame, or the path of a delimited text file. A table
    given as `pvalues` is read as z-scores if its column has a name such as z. Works under `jit` and `vmap`.
    """
    procedure = require_procedure(procedure)
    if (pvalues is None) == (z is None):
        raise InputError("Give either p-values or z-scores.")
    data, is_z = (pvalues, False) if z is None else (z, True)
    if checks.is_traced((procedure, data, sigma)):
        values = jnp.asarray(data, float)
        if values.ndim != 1:
            raise InputError(f"The tests must be a flat array, not one of shape {values.shape}; use vmap.")
        standard = values / sigma if is_z else values
        found = traced_results(procedure, standard, is_z)
        return _decisions(procedure, found, standard if is_z else None, sigma, type(procedure).__name__, None)
    sigma, source = checks.real("sigma", sigma, "(0, inf)"), _read(data, is_z, column)
    if sigma != 1 and not source.is_z:
        raise InputError("sigma applies to z-scores, not to p-values.")
    with jax.enable_x64(True):
        standard = source.values / sigma if source.is_z else source.values
        found = concrete_results(procedure, standard, source.is_z)
        return _decisions(procedure, found, standard if source.is_z else None, sigma, repr(procedure), source)


def _decisions(
    procedure: Procedure, found: dict[str, Any], z: Any, sigma: Any, label: str, source: Any
) -> Decisions:
    rejected, estimates = found.pop("rejected"), None
    if z is not None:
        xp = rejected.__array_namespace__()
        estimates = sigma * xp.where(rejected | xp.isnan(z), z - xp.asarray(procedure.shrinkage(z)), 0)
    named = (found.pop(name, None) for name in ("pvalues", "adjusted", "levels"))
    return Decisions(rejected, next(named), next(named), next(named), estimates, found, label, source)


def pi0(pvalues: Any, lam: float | str = 0.5) -> float:
    """Storey's estimate of the share of nulls, at a fixed `lam` or by the "smoother", as in R's qvalue."""
    return apply(Storey(lam=lam, safe=False), pvalues).details.get("pi0", 1.0)


def qvalues(pvalues: Any, lam: float | str = "smoother") -> np.ndarray:
    """Storey's q-values, as in R's qvalue."""
    return apply(Storey(lam=lam, safe=False), pvalues).adjusted
