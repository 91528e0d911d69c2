"""`apply`, and its result."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.results import ShownAsText
from jaxfdr.data.compute import concrete_results, traced_results
from jaxfdr.data.source import Source, read_source
from jaxfdr.numerics.runtime import sequential_float64
from jaxfdr.procedures.adaptive import Storey
from jaxfdr.procedures.base import Form, Procedure
from jaxfdr.procedures.vetting import require_procedure

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Decisions(ShownAsText):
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
        columns = {
            "pvalue": self.pvalues if self.source.is_z else None,
            "rejected": pd.arrays.BooleanArray(np.asarray(self.rejected), mask=np.isnan(self.pvalues)),
            "adjusted": self.adjusted,
            "level": self.levels,
            "estimate": self.estimates,
        }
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
        tested = len(self.pvalues) - missing
        parts = [f"{self.procedure} rejects {np.sum(self.rejected):,} of {tested:,} tests"]
        if missing:
            parts.append(f"{missing:,} missing")
        parts += [f"{name} = {value:.4g}" for name, value in self.details.items() if not np.ndim(value)]
        return "; ".join(parts) + "."

    def __repr__(self) -> str:
        if not isinstance(self.rejected, np.ndarray):
            return f"Decisions of {self.procedure}"
        return f"{self.summary}\n{self.to_frame().to_string(max_rows=20)}"


def apply(
    procedure: Any,
    pvalues: Any = None,
    *,
    z: Any = None,
    column: Any = None,
    sigma: float = 1.0,
    seed: int = 0,
) -> Decisions:
    """Runs `procedure` on p-values, or on z-scores with standard deviation `sigma`.

    Either can be an array, a pandas Series or DataFrame, or the path of a delimited text file. A table
    given as `pvalues` is read as z-scores if its column has a name such as z. Works under `jit` and `vmap`.
    Only a randomised procedure uses `seed`.
    """
    if (pvalues is None) == (z is None):
        raise InputError("Give either p-values or z-scores.")
    is_z = z is not None
    data = z if is_z else pvalues
    if not checks.is_traced(sigma):
        sigma = checks.real("sigma", sigma, "(0, inf)")
    if checks.is_traced(data):
        source = Source(jnp.asarray(data), 0.0, is_z, None)
        if source.values.ndim != 1:
            raise InputError(f"The tests must be a flat array, not of shape {source.values.shape}; use vmap.")
    else:
        source = read_source(data, is_z, column)
    if not source.is_z and (checks.is_traced(sigma) or sigma != 1):
        raise InputError("sigma applies to z-scores, not to p-values.")
    procedure, seed = require_procedure(procedure, len(source.values)), checks.seed(seed)
    if checks.is_traced((procedure, source.values, sigma)):
        found = traced_results(procedure, source.values, source.is_z, sigma, source.rounding, seed)
        return _decisions(procedure, found, sigma, source=None)
    values = source.values / sigma if source.is_z else source.values
    with sequential_float64() if procedure.form in Form.SEQUENTIAL else jax.enable_x64(True):
        found = concrete_results(procedure, values, source.is_z, source.rounding, seed)
        return _decisions(procedure, found, sigma, source)


def _decisions(procedure: Procedure, found: dict[str, Any], sigma: Any, source: Source | None) -> Decisions:
    """Traced results have no `source`."""
    z = found.pop("z", None)
    rejected = found.pop("rejected")
    estimates = found.pop("estimates", None)
    if estimates is None and z is not None:
        estimates = _estimates(procedure, z, rejected)
    return Decisions(
        rejected=rejected,
        pvalues=found.pop("pvalues"),
        adjusted=found.pop("adjusted", None),
        levels=found.pop("levels", None),
        estimates=None if estimates is None else sigma * estimates,
        details=found,
        procedure=type(procedure).__name__ if source is None else repr(procedure),
        source=source,
    )


def _estimates(procedure: Procedure, z: Any, rejected: Any) -> Any:
    xp = rejected.__array_namespace__()
    return xp.where(rejected | xp.isnan(z), z - xp.asarray(procedure.shrinkage(z)), 0)


def pi0(pvalues: Any, lam: float | str = 0.5) -> float:
    """Storey's estimate of the share of nulls, at a fixed `lam` or by the "smoother", as in R's qvalue."""
    return apply(Storey(lam=lam, safe=False), pvalues).details.get("pi0", 1.0)


def qvalues(pvalues: Any, lam: float | str = "smoother") -> np.ndarray:
    """Storey's q-values, as in R's qvalue."""
    return apply(Storey(lam=lam, safe=False), pvalues).adjusted
