"""`feasible_set`: every pair of risks that some process of means can give two procedures."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr.analytic.adaptive_means import AdaptiveMeans, read_direction
from jaxfdr.analytic.adversary import Adversary, Extreme
from jaxfdr.analytic.bellman import two_point_totals
from jaxfdr.analytic.refine import Refined, error_note
from jaxfdr.analytic.wealth_grid import WORKING_SIZE
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import Memo, current_memo
from jaxfdr.core.results import Result, Row, bracketed
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.search.tangents import MOST_TANGENTS, Tangent, distinct, find_tangents, outer_polygon, slide_of

#: A set that is bounded in these directions is bounded, as no risk is negative.
AXES = (1, 0), (0, 1)
NEAR_TIE = "under one of the processes that come within the tolerance of the extreme"
_TILTS = 4.0 ** np.arange(-6, 1)
_CLOSEST_APPROACH = 1e-4


def signs_note(signs: str) -> str:
    """What follows the word "means" in a label."""
    return " of at least 0" if signs == "positive" else ""


def _adversary_row(adversary: Adversary, metric: str, value: float, error: float, met: bool) -> Row:
    means = f"{adversary.n} means{signs_note(adversary.signs)}"
    model = f"Any process of {means}, against {adversary.versus or 'the oracle'}"
    return bracketed(model, repr(adversary.procedure), metric, value, error, met)


def _process_on(size: int, adversary: Adversary, direction: Any, **mixture: Any) -> AdaptiveMeans:
    setting = {name: getattr(adversary, name) for name in ("versus", "measure", "signs")}
    return AdaptiveMeans(adversary.n, adversary.procedure, direction, grid=size, **setting, **mixture)


def process_for(
    adversary: Adversary,
    direction: Any,
    target: np.ndarray,
    coarsest: int,
    tolerance: float,
    slide: float = 0,
) -> tuple[AdaptiveMeans, Refined]:
    """A process that goes as far in `direction` as the point `target`, and its own (X, Y)."""
    for size in adversary.sizes[adversary.sizes.index(coarsest) :]:
        process = _process_on(size, adversary, direction)
        reached = process.reached(tolerance, slide)
        if direction @ (target - reached.values) <= tolerance * np.abs(direction) @ (1 + target) / 2:
            return process, reached
    return process, reached._replace(met=False)


def _landing(adversary: Adversary, tolerance: float, memo: Memo, tangent: Tangent, slide: float) -> Tangent:
    """The tangent at the point that an actual process reaches on its line, with that process's grid."""

    def compute() -> list[float]:
        process, reached = process_for(
            adversary, tangent.normal, tangent.point, tangent.size, tolerance, slide
        )
        left = slide_of(reached.values, reached.errors, tolerance) if reached.met else 0
        return [*reached.values, process.grid, left]

    found = memo.recall(("landing", adversary.procedure, tangent.normal, float(slide)), compute)
    return tangent._replace(point=found[:2], size=int(found[2]), slide=found[3])


def _mixture_near(
    target: np.ndarray, normal: np.ndarray, process: Callable[..., AdaptiveMeans], tolerance: float
) -> tuple[AdaptiveMeans, float]:
    """The mixture of two processes that comes nearest to a boundary point, and its relative miss.

    Along an almost straight edge many processes tie, and that of `normal` may land anywhere on it. Tilting
    the normal moves the landing along the edge, until two landings have the target between them.
    """
    scale = 1 + target

    def miss_of(candidate: AdaptiveMeans) -> np.ndarray:
        return (candidate.reached(tolerance).values - target) / scale

    near = process(normal)
    miss = miss_of(near)
    outward = normal * scale / np.linalg.norm(normal * scale)
    along = np.array([-outward[1], outward[0]])
    along *= -np.sign(along @ miss)
    for tilt in _TILTS:
        if np.abs(miss).max() <= tolerance / 4:
            break
        direction = (outward + tilt * along) / scale
        far = process(direction / np.linalg.norm(direction))
        step = miss_of(far) - miss
        if along @ (miss + step) > 0:
            share = np.clip(-(miss @ step) / (step @ step), 0, 1).round(9)
            mixture = process(near.direction, mixed_with=far.direction, share=share)
            return mixture, np.abs(miss + share * step).max()
        if np.linalg.norm(miss + step) < np.linalg.norm(miss):
            near, miss = far, miss + step
    return near, np.abs(miss).max()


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
        """A model for `simulate` that reaches `boundary[index]`: one process, or a random choice of two."""
        tolerance = max(self.tolerance, _CLOSEST_APPROACH)
        sizes = self.adversary.sizes
        for size in sizes[sizes.index(self._grid_sizes[index]) :]:
            process = functools.partial(_process_on, size, self.adversary)
            mixture, miss = _mixture_near(self.boundary[index], self.directions[index], process, tolerance)
            # The boundary is itself known only to the tolerance.
            if miss <= 2 * tolerance:
                return mixture
        raise InputError(
            f"The finest grid of wealths gives no process within {miss:.2g} of boundary[{index}], relative "
            "to 1 + risk; use a neighbouring point, or a larger tolerance."
        )

    def two_point_path(self, height: float, probabilities: Any = None) -> np.ndarray:
        """The pairs that `TwoPoint` models of this height give, as their probability runs from 0 to 1."""
        n = self.adversary.n
        if probabilities is None:
            probabilities = np.append(0, np.geomspace(0.01 / n, 1, 80))
        chances = checks.vector("probabilities", probabilities, "[0, 1]")
        height = checks.real("height", height, "[-50, 50]" if self.adversary.signs == "both" else "[0, 50]")
        with jax.enable_x64(True):
            return np.asarray(two_point_totals(self.adversary.bellman(WORKING_SIZE), height, chances, n))

    def to_dict(self) -> dict[str, Any]:
        polygons = {name: getattr(self, name).tolist() for name in ("boundary", "directions", "outer")}
        return super().to_dict() | polygons


def _extreme_rows(adversary: Adversary, tangents: list[Tangent], ratio: Refined) -> tuple[Row, ...]:
    """The largest ratio, and the ends of Y and X, which the tangents along the axes give."""
    ratio_name = "inflation" if adversary.measure == "risk" else "ratio"
    rows = [_adversary_row(adversary, ratio_name, ratio.values[0], ratio.errors[0], ratio.met)]
    x_name, y_name = adversary.names
    by_degrees = {round(math.degrees(each.angle), 7): each for each in tangents}
    ends = {f"max_{y_name}": 90, f"min_{y_name}": 270, f"max_{x_name}": 0, f"min_{x_name}": 180}
    for name, degrees in ends.items():
        tangent = by_degrees[degrees]
        end = np.abs(tangent.normal) @ tangent.point
        rows.append(_adversary_row(adversary, name, end, tangent.error, tangent.met))
    return tuple(rows)


def feasible_set(
    procedure: AlphaInvesting,
    n: float,
    *,
    versus: Procedure | None = None,
    measure: str = "risk",
    signs: str = "both",
    tolerance: float = 1e-3,
    progress: bool = True,
) -> FeasibleSet:
    """The pairs of risks of `versus` (by default the oracle) and `procedure`, over all mean processes.

    `versus` is a single-step rule or another `AlphaInvesting`. `measure` is "risk" or "rejections".
    `signs="positive"` keeps to means of at least 0.
    """
    tolerance = checks.tolerance(tolerance)
    with jax.enable_x64(True):
        adversary = Adversary(procedure, n, versus, measure, signs)
        adversary.require_bounded("The feasible set", *AXES)
        landing = functools.partial(_landing, adversary, tolerance, current_memo())
        with progress_bar("Computing", 10, progress) as report:
            adversary.prepare(AXES[0])  # which compiles for the other directions too
            tangents = find_tangents(adversary, tolerance, landing, report)
            ratio = adversary.largest_ratio(tolerance)
    met = ratio.met and all(each.met for each in tangents) and len(tangents) < MOST_TANGENTS
    listed = distinct(tangents)
    rows = _extreme_rows(adversary, tangents, ratio)
    return FeasibleSet(
        rows=tuple(row.qualified("tolerance not met on the boundary", not met) for row in rows),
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
    signs: str = "both",
    tolerance: float = 1e-3,
) -> Result:
    """One direction (a, b) of the feasible set: the largest a X + b Y, and an (X, Y) that reaches it."""
    normal = read_direction("direction", direction)
    tolerance = checks.tolerance(tolerance)
    floor = np.abs(normal).max()  # a value near 0 cannot be held to a share of itself
    with jax.enable_x64(True):
        adversary = Adversary(procedure, n, versus, measure, signs)
        adversary.require_bounded("The feasible set in that direction", normal)
        adversary.prepare(normal)
        refined = adversary.support(normal, lambda found: Extreme(tolerance * max(abs(found.value), floor)))
        point = refined._replace(values=refined.values[1:], errors=refined.errors[1:])
        # Where processes nearly tie, a grid's (X, Y) slides along the tangent, even out of the set.
        slides = bool(np.any(point.errors > tolerance * (1 + np.abs(point.values))))
        if slides:
            _, point = process_for(adversary, normal, point.values, point.size, tolerance)
    rows = [_adversary_row(adversary, "support", refined.values[0], refined.errors[0], refined.met)]
    for figure in zip(adversary.names, point.values, point.errors, strict=True):
        rows.append(_adversary_row(adversary, *figure, point.met).qualified(NEAR_TIE, slides))
    note = f"The largest {normal[0]:g} X + {normal[1]:g} Y; {error_note(refined.met and point.met)}"
    return Result(tuple(rows), note)
