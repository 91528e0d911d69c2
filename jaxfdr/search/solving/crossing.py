"""Closes in on each place where the curve crosses the target."""

import itertools
import math
from typing import NamedTuple

from jaxfdr.search.solving.curve import REPORTED_REPLICATES, Curve, Point
from jaxfdr.search.solving.scan import scan

MOST_NARROWED = 4
_SIMULATED_TOLERANCE, _COMPUTED_TOLERANCE = 1e-2, 1e-6
_FIRST_REACH = 1 / 8
_LEAST_PROGRESS = 0.1
_FEW_WHOLE_NUMBERS = 8
_MARGINS_WIDE = 3.5


class Crossing(NamedTuple):
    """The target is met at `value` and above it if that `is_least`, and otherwise at `value` and below.

    The true value is from `low` to `high`. `met` and `missed` are the nearest points that are sure.
    """

    value: float
    low: float
    high: float
    is_least: bool
    met: Point
    missed: Point | None


def crossings(curve: Curve) -> list[Crossing]:
    """In order. If the target is met and never missed, the one crossing is the end of the range."""
    scan(curve)
    for _ in range(2):  # the replicates that are added for the report may unsettle an end
        for index in range(min(len(curve.brackets()), MOST_NARROWED)):
            _narrow(curve, index)
        before = [(left.value, right.value) for left, right in curve.brackets()]
        for value in itertools.chain(*before[:1]):
            curve.at(value, REPORTED_REPLICATES)
        if before == [(left.value, right.value) for left, right in curve.brackets()]:
            break
    return [_crossing(curve, *each) for each in curve.brackets()] or _end_of_range(curve)


def _root(curve: Curve, left: Point, right: Point) -> float:
    """By a line between the estimates, sure or not, that lie next to the target."""
    inside = [point for point in curve.points if left.value <= point.value <= right.value]
    pairs = ((a, b, curve.surplus(a), curve.surplus(b)) for a, b in itertools.pairwise(inside))
    roots = [a.value + (b.value - a.value) * x / (x - y) for a, b, x, y in pairs if (x < 0) != (y < 0)]
    return roots[len(roots) // 2]


def _resolution(curve: Curve, left: Point, right: Point) -> float:
    """The width to stop at: the tolerance, or what the most replicates can tell apart."""
    usual = _SIMULATED_TOLERANCE if left.replicates or right.replicates else _COMPUTED_TOLERANCE
    tolerance = curve.question.tolerance or (0 if curve.field.whole else usual)
    margins = (
        each.margin * math.sqrt(each.replicates / curve.most_replicates(each.value)) if each.replicates else 0
        for each in (left, right)
    )
    blur = _MARGINS_WIDE * min(margins) * (right.value - left.value) / abs(right.estimate - left.estimate)
    if curve.field.whole and blur < _FEW_WHOLE_NUMBERS:
        blur = 1
    return max(tolerance * max(abs(left.value), abs(right.value)), blur)


def _narrow(curve: Curve, index: int) -> None:
    """Tries a value on each side of the likely root, and moves an end only to a value that is sure.

    So the bracket holds whatever the curve's shape, and a poor guess costs only time.
    """
    field, reach = curve.field, _FIRST_REACH
    left, right = curve.brackets()[index]
    finest = 1e-9 * (right.value - left.value)  # for a jump at 0
    while reach < 1 and (width := right.value - left.value) > max(_resolution(curve, left, right), finest):
        root = _root(curve, left, right)
        step = max(reach * width, 0.4 * _resolution(curve, left, right) - field.whole)
        # A value that happens to lie on the root would take every replicate, and teach no more.
        margin = reach * abs(left.estimate - right.estimate) / 4
        values = [round(root + each, 1 - math.floor(math.log10(step))) for each in (-step, step)]
        if field.whole:
            values = [math.floor(root - step), math.ceil(root + step)]
            values = [min(max(each, left.value + 1), right.value - 1) for each in values]
            margin *= width > _FEW_WHOLE_NUMBERS
        for value in values:
            if left.value < value < right.value:
                curve.settle(value, margin)
        left, right = curve.brackets()[index]
        reach = _FIRST_REACH if right.value - left.value < (1 - _LEAST_PROGRESS) * width else 2 * reach


def _crossing(curve: Curve, left: Point, right: Point) -> Crossing:
    is_least = curve.side(right) > 0
    met, missed = (right, left) if is_least else (left, right)
    if curve.field.whole:  # of several that tie, the one that is sure to suffice
        return Crossing(met.value, left.value + is_least, right.value - (not is_least), is_least, met, missed)
    digits = 1 - math.floor(math.log10(right.value - left.value))
    value = min(max(round(_root(curve, left, right), digits), left.value), right.value)
    return Crossing(value, left.value, right.value, is_least, met, missed)


def _end_of_range(curve: Curve) -> list[Crossing]:
    """The end toward which the metric gets worse, or the lower one if it is flat."""
    points = curve.points
    sure = [point for point in points if curve.side(point) > 0]
    if not sure:
        return []
    first, last = points[0], points[-1]
    is_least = not (last.differs_from(first) and curve.surplus(last) < curve.surplus(first))
    met, end = (sure[0], first) if is_least else (sure[-1], last)
    low, high = sorted((met.value, end.value))
    return [Crossing(met.value, low, high, is_least, met, None)]
