"""What `solve` found, in sentences."""

import math

from jaxfdr.core.results import table_cell
from jaxfdr.search.solving.crossing import Crossing
from jaxfdr.search.solving.curve import Curve, Point
from jaxfdr.search.solving.field import find_prior
from jaxfdr.search.solving.plausible import PilotRange
from jaxfdr.search.solving.scan import turns

_MOST_LISTED = 6
_NEAR_WIDTHS = 4


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.8g}"


def _interval(low: float, high: float) -> str:
    """Rounded outward, to two digits of its width."""
    if isinstance(low, float) and isinstance(high, float) and 0 < high - low < math.inf:
        unit = 10.0 ** (math.floor(math.log10(high - low)) - 1)
        low, high = unit * math.floor(low / unit + 1e-6), unit * math.ceil(high / unit - 1e-6)
    ends = ("no limit that was found" if math.isinf(each) else number(each) for each in (low, high))
    return "from {} to {}".format(*ends)


def _searched(curve: Curve) -> str:
    return f"from {number(curve.points[0].value)} to {number(curve.points[-1].value)}"


def answer(curve: Curve, found: list[Crossing], best: Point, pilot: PilotRange | None) -> str:
    """The value, how sure it is, and whatever else must be known before it is used."""
    name = curve.field.name
    if found:
        said = [_value(curve, found), *_uncertainty(curve, found[0], pilot)]
    else:
        verb = "gives" if curve.side(best) else "is sure to give"
        said = [
            f"No value of {name} {_searched(curve)} {verb} {curve.target}.",
            f"The best is {table_cell(best.row('', '', '')).text}, at {name} = {number(best.value)}.",
        ]
    if len(found) > 1:
        ways = (f"{'from' if each.is_least else 'up to'} {number(each.value)}" for each in found)
        said += [f"But the curve crosses the target {len(found)} times: it is met {' and '.join(ways)}."]
        said += ["Use between to choose a crossing."]
    elif turning := turns(curve):
        said += [f"The curve is not monotone: it turns near {name} = {turning[0].value:.4g}."]
    if fitted := find_prior(curve.field.model):
        said += [f"The fitted prior takes every real effect to be at least {fitted[1].smallest:.3g} in size."]
        said += ["It does not fit the pilot's scores, so do not trust this answer."] * fitted[1].misfits
    return " ".join(said)


def _value(curve: Curve, found: list[Crossing]) -> str:
    first, is_whole = found[0], curve.field.whole
    setting = f"{curve.field.name} = {number(first.value)}"
    extreme = f"the {'least' if first.is_least else 'greatest'} {'whole number' if is_whole else 'value'}"
    if first.missed is None:
        return (
            f"{setting} already gives {curve.target}, and is {extreme} tried that surely does. "
            f"No value {_searched(curve)} is sure to miss the target."
        )
    if len(found) > 1:
        return (
            f"The target, {curve.target}, {'starts' if first.is_least else 'stops'} being met at {setting}."
        )
    verb = "is sure to give" if is_whole and first.low < first.high else "gives"
    return f"{setting} is {extreme} that {verb} {curve.target}."


def _uncertainty(curve: Curve, first: Crossing, pilot: PilotRange | None) -> list[str]:
    if pilot:
        return [f"With the pilot's error, a 95% interval is {_interval(pilot.low, pilot.high)}."]
    if first.low == first.high:
        return []
    if not curve.field.whole:
        return [f"The true value is {_interval(first.low, first.high)}."]
    low, high = number(first.low), number(first.high)
    tied = f"{low} and {high}" if first.high - first.low == 1 else f"The values from {low} to {high}"
    remedy = "; a larger most_replicates may part them" * bool(first.met.replicates)
    return [f"{tied} tie, as the metric's error is too large to choose{remedy}."]


def _is_near(value: float, crossing: Crossing) -> bool:
    """Such a value was left unsure only because a nearer one had settled the matter."""
    return abs(value - crossing.value) <= _NEAR_WIDTHS * (crossing.high - crossing.low)


def note(curve: Curve, found: list[Crossing], shown: Point) -> str:
    """How far the search went, and what kind of figure `shown` is."""
    said = [f"Tried {len(curve.points)} values of {curve.field.name}, {_searched(curve)}."]
    said += [f"The search stopped short. {limit}" for limit in dict.fromkeys(curve.limits)]
    unsure = [each.value for each in curve.points if not curve.side(each)]
    if unsure := [each for each in unsure if not any(_is_near(each, crossing) for crossing in found)]:
        listed = ", ".join(map(number, unsure[:_MOST_LISTED])) + " and others" * (len(unsure) > _MOST_LISTED)
        said += [f"The metric is within its error of the target at {listed}."]
    tolerance = curve.question.tolerance
    if tolerance and any(each.high - each.low > tolerance * max(-each.low, each.high) for each in found[:1]):
        said += ["The metric's error leaves the interval wider than the tolerance."]
    if shown.replicates:
        said += [f"Simulated with seed {curve.question.seed}; the table's low and high are a 95% interval."]
    else:
        said += ["Exact; the table's low and high bracket the numerical error."]
    if fitted := find_prior(curve.field.model):
        said += [fitted[1].summary()]
    return " ".join(said)
