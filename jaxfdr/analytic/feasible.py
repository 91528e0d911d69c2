"""`feasible_set`: every pair of risks that some process of means can give two procedures."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.adaptive_means import AdaptiveMeans, read_direction
from jaxfdr.analytic.adversary import Adversary, Extreme
from jaxfdr.analytic.bellman import two_point_totals
from jaxfdr.analytic.refine import Settled, error_note
from jaxfdr.analytic.tangents import MOST_TANGENTS, Tangent, distinct, find_tangents, outer_polygon
from jaxfdr.analytic.wealth_grid import WORKING_SIZE
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def signs_note(procedures: Sequence[Procedure]) -> str:
    """A one-sided test never rejects a very negative mean, whose risk has no bound, so none is tried."""
    return " of at least 0" if any(each.sides == 1 for each in procedures) else ""


def _contest_row(adversary: Adversary, metric: str, value: float, error: float) -> Row:
    means = f"{adversary.n} means{signs_note([adversary.procedure])}"
    model = f"Any process of {means}, against {adversary.versus or 'the oracle'}"
    return bracketed(model, repr(adversary.procedure), metric, value, error)


def _process_on(size: int, adversary: Adversary, direction: Any) -> AdaptiveMeans:
    options: dict[str, Any] = {"versus": adversary.versus, "measure": adversary.measure, "grid": size}
    return AdaptiveMeans(adversary.n, adversary.procedure, direction, **options)


def process_for(adversary: Adversary, direction: Any, tolerance: float) -> tuple[AdaptiveMeans, Settled]:
    """The process that goes furthest in `direction`, on a grid fine enough to pin down X and Y as well."""
    settled = adversary.support(direction, lambda found: Extreme(math.inf, *(tolerance * (1 + found.point))))
    return _process_on(settled.size, adversary, direction), settled


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FeasibleSet(Result):
    """A convex set of pairs (rival's risk, procedure's risk), between two polygons.

    `boundary` runs anticlockwise, and each of its points is reached. `directions[i]` is the outward
    normal at `boundary[i]`. `outer` encloses the set, numerical error included.
    """

    boundary: np.ndarray
    directions: np.ndarray
    outer: np.ndarray
    adversary: Adversary
    tolerance: float
    _grid_sizes: Sequence[int] = ()

    def process(self, index: int) -> AdaptiveMeans:
        """The process behind `boundary[index]`, as a model for `simulate`."""
        return _process_on(self._grid_sizes[index], self.adversary, self.directions[index])

    def two_point_path(self, height: float, probabilities: Any = None) -> np.ndarray:
        """The pairs that `TwoPoint` models of this height give, as their probability runs from 0 to 1."""
        n = self.adversary.n
        if probabilities is None:
            probabilities = np.append(0, np.geomspace(0.01 / n, 1, 80))
        chances = checks.vector("probabilities", probabilities, "[0, 1]")
        height = checks.real("height", height, "[0, 50]")
        with jax.enable_x64(True):
            return np.asarray(two_point_totals(self.adversary.contest(WORKING_SIZE), height, chances, n))

    def to_dict(self) -> dict[str, Any]:
        polygons = {name: getattr(self, name).tolist() for name in ("boundary", "directions", "outer")}
        return super().to_dict() | polygons

    def plot(self, *others: "FeasibleSet", heights: Sequence[float] = ()) -> "Figure":
        """This set and `others` on linear and log axes, with the paths of two-point models of `heights`."""
        from jaxfdr.plots.feasible import plot_feasible_sets

        return plot_feasible_sets([self, *others], heights)


def _extreme_rows(adversary: Adversary, tangents: list[Tangent], ratio: Settled) -> tuple[Row, ...]:
    """The largest ratio, and the ends of Y and X, which the tangents along the axes give."""
    ratio_name = "inflation" if adversary.measure == "risk" else "ratio"
    rows = [_contest_row(adversary, ratio_name, ratio.values[0], ratio.errors[0])]
    x_name, y_name = adversary.names
    by_degrees = {round(math.degrees(each.angle), 7): each for each in tangents}
    ends = {f"max_{y_name}": 90, f"min_{y_name}": 270, f"max_{x_name}": 0, f"min_{x_name}": 180}
    for name, degrees in ends.items():
        tangent = by_degrees[degrees]
        rows.append(_contest_row(adversary, name, np.abs(tangent.normal) @ tangent.point, tangent.error))
    return tuple(rows)


def feasible_set(
    procedure: AlphaInvesting,
    n: float,
    *,
    versus: Procedure | None = None,
    measure: str = "risk",
    tolerance: float = 1e-3,
    progress: bool = True,
) -> FeasibleSet:
    """The pairs of risks of `versus` (by default the oracle) and `procedure`, over all mean processes.

    `versus` is a single-step rule or another `AlphaInvesting`. `measure` is "risk" or "rejections".
    """
    tolerance = checks.tolerance(tolerance)
    with jax.enable_x64(True):
        adversary = Adversary(procedure, n, versus, measure)
        with progress_bar("Computing", 10, progress) as report:
            tangents = find_tangents(adversary, tolerance, report)
            ratio = adversary.largest_ratio(tolerance)
    met = ratio.met and all(each.met for each in tangents) and len(tangents) < MOST_TANGENTS
    listed = distinct(tangents)
    return FeasibleSet(
        rows=_extreme_rows(adversary, tangents, ratio),
        note=f"A boundary of {len(listed)} points; {error_note(met)}",
        boundary=np.array([each.point for each in listed]),
        directions=np.array([each.normal for each in listed]),
        outer=outer_polygon(tangents),
        adversary=adversary,
        tolerance=tolerance,
        _grid_sizes=[each.size for each in listed],
    )


def support(
    procedure: AlphaInvesting,
    n: float,
    direction: Sequence[float],
    *,
    versus: Procedure | None = None,
    measure: str = "risk",
    tolerance: float = 1e-3,
) -> Result:
    """One direction (a, b) of the feasible set: the largest a X + b Y, and the (X, Y) that reaches it."""
    normal = read_direction("direction", direction)
    tolerance = checks.tolerance(tolerance)
    floor = np.abs(normal).max()  # a value near 0 cannot be held to a share of itself
    with jax.enable_x64(True):
        adversary = Adversary(procedure, n, versus, measure)
        settled = adversary.support(normal, lambda found: Extreme(tolerance * max(abs(found.value), floor)))
    figures = zip(("support", *adversary.names), settled.values, settled.errors, strict=True)
    rows = tuple(_contest_row(adversary, *figure) for figure in figures)
    return Result(rows, f"The largest {normal[0]:g} X + {normal[1]:g} Y; {error_note(settled.met)}")
