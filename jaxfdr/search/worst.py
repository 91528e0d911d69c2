"""`worst_case`, and its result."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.refine import refine
from jaxfdr.analytic.stream_means import stream_risk
from jaxfdr.analytic.wealth_grid import make_grid, wealth_range
from jaxfdr.errors import InputError
from jaxfdr.models.fixed import Means
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row
from jaxfdr.spec import with_array_leaves

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Result):
    """The worst model found. Its value is a lower bound on the true worst case."""

    model: Means

    @property
    def means(self) -> np.ndarray:
        """The worst means, in order."""
        return self.model.values

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"means": self.means.tolist()}

    def __repr__(self) -> str:
        support = np.flatnonzero(self.means)
        spikes = ", ".join(f"{self.means[at]:.3f} at {at}" for at in support[:12]) + ", ..." * (
            len(support) > 12
        )
        heading = f"Worst means: {len(support)} of {len(self.means)} are non-zero. {spikes}"
        return "\n".join([heading, *super().__repr__().splitlines()[1:]])

    def plot(self) -> "Figure":
        """The worst means against their position."""
        from jaxfdr.plots.worst import plot_worst_means

        return plot_worst_means(self.means, self.get("inflation"))


def worst_case(procedure: AlphaInvesting, n: float, *, seed: int = 0, progress: bool = True) -> WorstCase:
    """Searches for the n fixed means that give `procedure` the largest risk inflation."""
    from jaxfdr.search.stream_means import MeanSearch

    checks.instance("The procedure", procedure, AlphaInvesting, "an AlphaInvesting(...)")
    size, seed = checks.whole("n", n, "[1, 1e5]"), checks.seed(seed)
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        leaves = with_array_leaves(procedure)
        ends = wealth_range(leaves, size)
        means = MeanSearch(make_grid(leaves, ends, 128), size, seed).run(report).means
        settled = refine(
            lambda nodes: stream_risk(make_grid(leaves, ends, nodes), means),
            (128, 256, 512, 1024, 2048),
            1e-4,
        )
    model, risk, error = Means(means), float(settled.values), float(settled.errors)
    oracle = float(np.minimum(means**2, 1).sum())
    figures = {
        "inflation": ((1 + risk) / (1 + oracle), error / (1 + oracle)),
        "risk": (risk, error),
        "oracle_risk": (oracle, 0),
    }
    rows = tuple(
        Row(repr(model), repr(procedure), name, v, 0.0, v - e, v + e) for name, (v, e) in figures.items()
    )
    note = "The worst means found, so a lower bound on the worst case; low and high bracket numerical error."
    return WorstCase(rows, note, model)
