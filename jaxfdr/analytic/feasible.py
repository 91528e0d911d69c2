"""`feasible_set`: every pair of risks that some process of means can give two procedures."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.adaptive_means import AdaptiveMeans, read_direction
from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.bellman import two_point_totals
from jaxfdr.analytic.refine import Settled, error_note
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed
from jaxfdr.runtime import on_every_core

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DIRECTIONS = 2000


def signs_note(procedures: Sequence[Procedure]) -> str:
    """A one-sided test never rejects a very negative mean, whose risk has no bound, so none is tried."""
    return " of at least 0" if any(each.sides == 1 for each in procedures) else ""


def contest_rows(adversary: Adversary, names: Sequence[str], values: Any, errors: Any) -> tuple[Row, ...]:
    """Rows for figures that range over all mean processes."""
    means = f"{adversary.n} means{signs_note([adversary.procedure])}"
    model = f"Any process of {means}, against {adversary.versus or 'the oracle'}"
    return tuple(
        bracketed(model, repr(adversary.procedure), *each) for each in zip(names, values, errors, strict=True)
    )


def process_for(adversary: Adversary, direction: Any, tolerance: float) -> tuple[AdaptiveMeans, Settled]:
    """The process that goes furthest in `direction`, on a grid fine enough to pin down X and Y as well."""
    settled = adversary.support(direction, lambda values: [np.inf, *(tolerance * (1 + values[1:]))])
    options: dict[str, Any] = {"versus": adversary.versus, "measure": adversary.measure, "grid": settled.size}
    return AdaptiveMeans(adversary.n, adversary.procedure, direction, **options), settled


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

    def process(self, index: int) -> AdaptiveMeans:
        """The process behind `boundary[index]`, as a model for `simulate`."""
        with jax.enable_x64(True):
            return process_for(self.adversary, self.directions[index], self.tolerance)[0]

    def two_point_path(self, height: float, probabilities: Any = None) -> np.ndarray:
        """The pairs that `TwoPoint` models of this height give, as their probability runs from 0 to 1."""
        n = self.adversary.n
        if probabilities is None:
            probabilities = np.append(0, np.geomspace(0.01 / n, 1, 80))
        chances = checks.vector("probabilities", probabilities, "[0, 1]")
        with jax.enable_x64(True):
            contest = self.adversary.contest(128)[0]
            return np.asarray(two_point_totals(contest, checks.real("height", height, "[0, 50]"), chances, n))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            name: getattr(self, name).tolist() for name in ("boundary", "directions", "outer")
        }

    def plot(self, *others: "FeasibleSet", heights: Sequence[float] = ()) -> "Figure":
        """This set and `others` on linear and log axes, with the paths of two-point models of `heights`."""
        from jaxfdr.plots.feasible import plot_feasible_sets

        return plot_feasible_sets([self, *others], heights)


class _Tangent(NamedTuple):
    angle: float
    point: np.ndarray
    error: float
    met: bool

    @property
    def normal(self) -> np.ndarray:
        return _normal(self.angle)


def _normal(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)]).round(15)


def _scale(normal: np.ndarray, point: np.ndarray) -> float:
    """How far a line moves when 1 + X and 1 + Y each change by their own size: fine near the origin."""
    return float(np.abs(normal) @ (1 + np.abs(point)))


def _tangents(adversary: Adversary, tolerance: float, report: Callable[[float], None]) -> list[_Tangent]:
    """Probes along the normal of each chord, until the set reaches no further than the tolerance past any."""

    def tangent(angle: float) -> _Tangent:
        normal = _normal(angle)
        settled = adversary.support(normal, lambda v: [tolerance * _scale(normal, v[1:]), np.inf, np.inf])
        return _Tangent(angle, settled.values[1:], settled.errors[0], settled.met)

    def chord_angle(first: _Tangent, second: _Tangent) -> float:
        run, rise = second.point - first.point
        return first.angle + (math.atan2(-run, rise) - first.angle) % math.tau

    found = [tangent(0.0), *on_every_core(tangent, np.arange(1, 8) * math.tau / 8)]
    pairs = list(zip(found, [*found[1:], found[0]._replace(angle=math.tau)], strict=True))
    while pairs and len(found) < _MOST_DIRECTIONS:
        # A chord whose normal is not between its ends' is a straight edge or a corner, up to rounding.
        pairs = [(p, q) for p, q in pairs if p.angle + 1e-7 < chord_angle(p, q) < q.angle - 1e-7]
        probes = on_every_core(tangent, [chord_angle(*pair) for pair in pairs])
        found, unsettled = found + probes, []
        for (first, second), probe in zip(pairs, probes, strict=True):
            allowed = tolerance * min(_scale(probe.normal, end.point) for end in (first, second))
            if probe.normal @ (probe.point - first.point) > max(allowed, probe.error):
                unsettled += [(first, probe), (probe, second)]
        pairs = unsettled
        report(1)
    return sorted(found, key=lambda each: each.angle)


def _outer_polygon(tangents: list[_Tangent]) -> np.ndarray:
    from scipy.spatial import HalfspaceIntersection

    centre = np.mean([each.point for each in tangents], axis=0)
    margins = [each.error + 1e-7 * _scale(each.normal, each.point) for each in tangents]
    reaches = [
        max(t.normal @ t.point, t.normal @ centre) + margin
        for t, margin in zip(tangents, margins, strict=True)
    ]
    planes = np.column_stack([[each.normal for each in tangents], -np.array(reaches)])
    corners = HalfspaceIntersection(planes, centre, qhull_options="QJ").intersections
    return corners[np.argsort(np.arctan2(*(corners - centre).T[::-1]))]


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
            tangents, ratio = _tangents(adversary, tolerance, report), adversary.largest_ratio(tolerance)
    by_eighth = {round(each.angle * 8 / math.tau, 9): each for each in tangents}
    (x_name, y_name), extremes = adversary.names, [by_eighth[eighth] for eighth in (2, 6, 0, 4)]
    names = [
        "inflation" if measure == "risk" else "ratio",
        *(f"{end}_{name}" for name in (y_name, x_name) for end in ("max", "min")),
    ]
    values = [ratio.values[0], *(np.abs(each.normal) @ each.point for each in extremes)]
    rows = contest_rows(adversary, names, values, [ratio.errors[0], *(each.error for each in extremes)])
    met = ratio.met and all(each.met for each in tangents) and len(tangents) < _MOST_DIRECTIONS
    # A corner answers for a whole fan of directions, and is listed once.
    distinct = [
        t
        for t, before in zip(tangents, np.roll([t.point for t in tangents], 1, 0), strict=True)
        if not np.allclose(t.point, before, rtol=1e-7, atol=1e-9)
    ] or tangents[:1]
    boundary, normals = (
        np.array([each.point for each in distinct]),
        np.array([each.normal for each in distinct]),
    )
    note = f"A boundary of {len(boundary)} points; {error_note(met)}"
    return FeasibleSet(rows, note, boundary, normals, _outer_polygon(tangents), adversary, tolerance)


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
    normal, tolerance = read_direction("direction", direction), checks.tolerance(tolerance)
    with jax.enable_x64(True):
        adversary = Adversary(procedure, n, versus, measure)
        floor = np.abs(normal).max()
        settled = adversary.support(
            normal, lambda values: [tolerance * max(abs(values[0]), floor), np.inf, np.inf]
        )
    rows = contest_rows(adversary, ("support", *adversary.names), settled.values, settled.errors)
    return Result(rows, f"The largest {normal[0]:g} X + {normal[1]:g} Y; {error_note(settled.met)}")
