"""Looks over the field's range for every place where the curve may cross the target."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.search.solving.curve import REPORTED_REPLICATES, Curve, Point, replicate_cost
from jaxfdr.search.solving.field import Field

_FIRST_STEPS_DOWN, _STEPS_PAST, _MOST_STEPS_PAST, _STEPS_ASTRAY = 6, 2, 8, 4
# A number of the user's has no stated limit, and may size an array.
_MOST_DOUBLINGS, _MOST_UNCHECKED_DOUBLINGS = 40, 10
_COSTLIEST_REPLICATE, _MOST_COST_GROWTH = 1 << 22, 16
_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
_GIVEN_RANGE_POINTS = 17
_STEEPEST_STEP = 0.25
_MOST_TURNS, _TURN_ROUNDS = 4, 5


def scan(curve: Curve) -> None:
    if curve.question.between:
        for value in _spread(curve.field, *curve.question.between):
            curve.settle(value, most=REPORTED_REPLICATES)
    else:
        _walk(curve)
    if not curve.points:
        raise InputError(
            f"{curve.target.name} is undefined at every value of {curve.field.name} that was tried, "
            "as power is when no test is a signal."
        )
    _fill_in(curve)
    for turn in turns(curve)[:_MOST_TURNS]:
        _follow_turn(curve, turn)
    if not curve.brackets():
        _settle_nearest(curve)


def _settle_nearest(curve: Curve) -> None:
    """The best of many rough figures is partly luck, so the choice is made again until it holds."""
    while True:
        nearest = min(curve.points, key=lambda point: abs(curve.surplus(point)))
        if curve.at(nearest.value, REPORTED_REPLICATES) is nearest:
            curve.settle(nearest.value)
            return


def _spread(field: Field, low: float, high: float) -> list[float]:
    if field.whole and high - low < 2 * _GIVEN_RANGE_POINTS:
        return list(range(int(low), int(high) + 1))
    values = np.linspace(low, high, _GIVEN_RANGE_POINTS).tolist()
    if low >= 0 and high > 10 * low:
        values = values[::2] + np.geomspace(low or high / 1000, high, _GIVEN_RANGE_POINTS).tolist()
    return sorted({low, high, *(each for each in map(field.rounded, values) if low < each < high)})


def _edge(field: Field, good: float, bad: float) -> float:
    """The allowed value nearest to `bad`, to four digits if it is not whole."""
    while True:
        middle = (good + bad) / 2
        middle = round(middle) if field.whole else float(f"{middle:.4g}")
        if not min(good, bad) < middle < max(good, bad):
            return good
        good, bad = (middle, bad) if field.allows(middle) else (good, middle)


def _steps(curve: Curve, start: float, factors: list[float]) -> Iterator[Point]:
    """Evaluates these multiples of `start` in turn, as far as the field and the engines allow."""
    field, last = curve.field, start
    for factor in factors:
        wanted = field.rounded(start * factor)
        value = wanted if field.allows(wanted) else _edge(field, last, wanted)
        if value != last:
            if (point := _tried(curve, value)) is None:
                return
            yield point
        if value != wanted:
            return
        last = value


def _tried(curve: Curve, value: float) -> Point | None:
    """A value that the user did not ask for ends the walk if it fails, and the result says so."""
    try:
        if abs(value) > abs(curve.field.start) and not curve.is_exact(value):
            usual, cost = (replicate_cost(curve.setup(each)) for each in (curve.field.start, value))
            if cost > max(_COSTLIEST_REPLICATE, _MOST_COST_GROWTH * usual):
                curve.limits.append(f"{curve.field.name} = {value} would be slow to simulate.")
                return None
        return curve.settle(value, most=REPORTED_REPLICATES)
    except InputError as error:
        curve.limits.append(str(error))
        return None


def _walk(curve: Curve) -> None:
    """Doubles and halves the given value, keeping its sign, until the target is passed or the range ends."""
    field = curve.field
    curve.settle(field.start, most=REPORTED_REPLICATES)
    start, sign = field.start or (1 if field.whole else 0.125), math.copysign(1, field.start)
    is_share = not field.whole and abs(start) <= 1 and not field.allows(1.001 * sign)
    # 0 is a fair value of a correlation or a height, but seldom of a number whose meaning is unknown.
    marks = [start, *(sign * each for each in _SHARES if is_share), *[0.0] * (field.is_checked > field.whole)]
    for value in filter(field.allows, marks):
        _tried(curve, value)
    doublings = _MOST_DOUBLINGS if field.is_checked else _MOST_UNCHECKED_DOUBLINGS
    ups = [2.0**k for k in range(1, doublings + 1) if not is_share or abs(start) * 2**k < _SHARES[0]]
    downs = [0.5**k for k in range(1, _MOST_DOUBLINGS + 1) if k <= _FIRST_STEPS_DOWN or k % 2 == 0]
    if any(point.value == 0 for point in curve.points):
        downs = downs[:_FIRST_STEPS_DOWN]
    elif field.whole and not field.is_checked:
        downs = [max(each, 1 / abs(start)) for each in downs]
    inward, outward = _steps(curve, start, downs), _steps(curve, start, ups)
    _take(inward, _FIRST_STEPS_DOWN)
    _take(outward, _STEPS_PAST)

    ways = list(zip((0, -1)[:: int(sign)], (inward, outward), strict=True))
    for end, steps in ways:
        astray = 0
        while not curve.brackets() and astray < _STEPS_ASTRAY and _take(steps, 1):
            astray = astray + 1 if _leads_astray(curve, end) else 0
    for end, steps in ways:
        while curve.brackets() and _may_turn_back(curve, end) and _take(steps, 1):
            pass


def _take(steps: Iterator[Point], count: int) -> list[Point]:
    return list(itertools.islice(steps, count))


def _leads_astray(curve: Curve, end: int) -> bool:
    """Whether this end, 0 or -1, is the farther from the target. A flat curve may yet move either way."""
    if not curve.points:
        return False
    here, there = curve.points[end], curve.points[-1 - end]
    return here.differs_from(there) and abs(curve.surplus(here)) > abs(curve.surplus(there))


def _may_turn_back(curve: Curve, end: int) -> bool:
    """Past the outermost crossing, the walk follows the curve until it levels off.

    It is shorter for a simulated whole number, which mostly sets the size of the job.
    """
    points = curve.points[:: -1 if end else 1]
    past = points.index(curve.brackets()[end][end])
    most = _STEPS_PAST if curve.field.whole and points[0].replicates else _MOST_STEPS_PAST
    return past < _STEPS_PAST or (past < most and points[0].differs_from(points[1]))


def _middle(curve: Curve, left: Point, right: Point) -> float:
    return curve.field.rounded((left.value + right.value) / 2)


def _fill_in(curve: Curve) -> None:
    """Halves the steps in which the curve moves most."""
    for _ in range(2):
        estimates = [point.estimate for point in curve.points]
        steep = _STEEPEST_STEP * (max(estimates) - min(estimates))
        for left, right in itertools.pairwise(curve.points):
            if left.differs_from(right) and abs(left.estimate - right.estimate) > steep:
                curve.settle(_middle(curve, left, right), most=REPORTED_REPLICATES)


def turns(curve: Curve) -> list[Point]:
    """The peaks and troughs that are more than noise, starting with the nearest to the target."""
    points, found, direction = curve.points, [], 0
    lowest = highest = points[0]
    for point in points:
        lowest, highest = (
            pick(old, point, key=curve.surplus) for pick, old in ((min, lowest), (max, highest))
        )
        for heading, extreme in ((1, lowest), (-1, highest)):
            if direction != heading and point.differs_from(extreme):
                found += [extreme] * bool(direction)
                direction, lowest, highest = heading, point, point
                break
    return sorted(found, key=lambda point: abs(curve.surplus(point)))


def _follow_turn(curve: Curve, turn: Point) -> None:
    """A peak below the target, or a trough above it, may cross it between the values tried so far."""
    values = [point.value for point in curve.points]
    place = values.index(turn.value)
    low, high = values[max(place - 1, 0)], values[min(place + 1, len(values) - 1)]
    is_peak = 2 * curve.surplus(turn) > curve.surplus(curve.at(low)) + curve.surplus(curve.at(high))
    sign = 1 if is_peak else -1
    for _ in range(_TURN_ROUNDS):
        if curve.side(turn) == sign:
            return
        middles = (_middle(curve, curve.at(end), turn) for end in (low, high))
        near = [curve.at(each, REPORTED_REPLICATES) for each in sorted({low, turn.value, high, *middles})]
        place = max(range(len(near)), key=lambda k: sign * curve.surplus(near[k]))
        low, turn, high = (
            near[max(place - 1, 0)].value,
            near[place],
            near[min(place + 1, len(near) - 1)].value,
        )
    curve.settle(turn.value)
