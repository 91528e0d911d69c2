"""Carries the uncertainty of a pilot into the answer, by solving again under the priors that it allows."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.solving.crossing import Crossing, crossings
from jaxfdr.search.solving.curve import Curve, Point, Question
from jaxfdr.search.solving.field import find_prior, replaced

_TOLERANCE = 0.02  # the pilot's error is far larger
_MOST_ROUNDS = 3


class PilotRange(NamedTuple):
    """The answer's 95% interval, and the curves under the worst prior and the best that the pilot allows."""

    low: float
    high: float
    worst: tuple[Point, ...]
    best: tuple[Point, ...]


def pilot_range(question: Question, answer: Crossing, report: Callable[[float], None]) -> PilotRange | None:
    """None if the model has no fitted prior."""
    field = question.field
    if not (found := find_prior(field.model)):
        return None
    path, prior = found
    rough = dataclasses.replace(question, tolerance=question.tolerance or _TOLERANCE)
    fields = [
        dataclasses.replace(field, model=replaced(field.model, path, each), start=answer.value)
        for each in prior.plausible(require_procedure(field.procedure).sides)
    ]
    ends, curves = [answer.low, answer.high], []
    for sign in (-1, 1):
        # Which prior is the extreme one depends on the field's value, so choose again at each answer.
        solved: dict[int, Curve] = {}
        value, upward = answer.value, answer.is_least == (sign < 0)
        for _ in range(_MOST_ROUNDS):
            rivals = [Curve(dataclasses.replace(rough, field=each), report) for each in fields]
            scores = [sign * each.surplus(each.at(value)) for each in rivals]
            index = max(range(len(rivals)), key=lambda k: -math.inf if math.isnan(scores[k]) else scores[k])
            if index in solved:
                break
            solved[index] = curve = rivals[index]
            value = _end(crossings(curve), answer, upward, value)
            ends.append(value)
            if math.isinf(value):
                break
        curves.append(tuple(curve.points))
    return PilotRange(min(ends), max(ends), *curves)


def _end(found: list[Crossing], answer: Crossing, upward: bool, near: float) -> float:
    """The outer end of the crossing that answers the same question, under another prior."""
    alike = [each for each in found if each.is_least == answer.is_least]
    if not alike:
        return math.inf if upward else -math.inf
    nearest = min(alike, key=lambda each: abs(each.value - near))
    return nearest.high if upward else nearest.low
