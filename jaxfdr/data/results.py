"""What `apply` returns."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfdr.core.errors import brief
from jaxfdr.core.results import ShownAsText
from jaxfdr.data.columns import Scale

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Decisions(ShownAsText):
    """Results in the order and shape of the input. A missing test is not rejected, and NaN elsewhere.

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
    #: How many families were adjusted apart, and the number of tests that the user gave for each.
    families: int | None = dataclasses.field(default=None, metadata={"static": True})
    n: int | None = dataclasses.field(default=None, metadata={"static": True})
    #: The sides of the tests, which matter if they were given as z-scores.
    sides: int = dataclasses.field(default=2, metadata={"static": True})

    @property
    def column(self) -> Any:
        """The name of the column that was tested, or None for an array."""
        return None if self.source is None else self.source.column

    def result_columns(self, taken: Iterable[Any]) -> dict[str, np.ndarray]:
        """The results that have a value for each test. A name that is `taken` gets the suffix _jaxfdr."""
        columns = {
            "pvalue": None if self.source.scale is Scale.P else self.pvalues,
            "rejected": self.rejected,
            "adjusted": self.adjusted,
            "level": self.levels,
            "estimate": self.estimates,
        }
        found, taken = {}, set(taken)
        for name, values in (columns | self.details).items():
            while name in taken or name in found:
                name += "_jaxfdr"
            if np.ndim(values):
                found[name] = np.ravel(values)
        return found

    def to_frame(self) -> "pd.DataFrame":
        """The input's columns, then the results. A name that is taken gets the suffix _jaxfdr."""
        import pandas as pd

        frame, missing = self.source.to_frame(), np.isnan(self.pvalues).ravel()
        for name, values in self.result_columns(frame.columns).items():
            frame[name] = (
                pd.arrays.BooleanArray(values, missing, copy=True) if values.dtype == bool else values
            )
        return frame

    @property
    def summary(self) -> str:
        """One line: how many were rejected, what was estimated on the way, and which column was tested."""
        missing = int(np.isnan(self.pvalues).sum())
        tested = np.size(self.pvalues) - missing
        parts = [f"{self.procedure} rejects {np.sum(self.rejected):,} of {tested:,} tests"]
        if self.families is not None:
            parts[0] += f" in {self.families:,} group{'s' * (self.families != 1)}"
        if self.n is not None:
            parts.append(f"adjusted for {self.n:,} tests {'in all' if self.families is None else 'in each'}")
        if missing:
            parts.append(f"{missing:,} missing")
        numbers = {name: value for name, value in self.details.items() if not np.ndim(value)}
        parts += [f"{name} = {value:.4g}" for name, value in numbers.items() if tested]
        if self.column is not None:
            parts.append(f"{self.source.scale.value} from column {brief(self.column)}")
        if self.source is not None and self.source.is_z:
            parts.append(
                "z tested on both sides" if self.sides == 2 else "z tested on the positive side only"
            )
        return "; ".join(parts) + "."

    def __repr__(self) -> str:
        if not isinstance(self.rejected, np.ndarray) or self.source is None:
            return f"Decisions of {self.procedure}"
        return f"{self.summary}\n{self.to_frame().to_string(max_rows=20)}"
