"""The result of `solve`, and how it reads."""

import dataclasses
import math
import textwrap
from typing import TYPE_CHECKING, Any

from jaxfdr.core.errors import shorten
from jaxfdr.core.results import Result, Row, ShownAsText, rounded_cells
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.solving import wording
from jaxfdr.search.solving.crossing import Crossing
from jaxfdr.search.solving.curve import SURE, Curve, Point
from jaxfdr.search.solving.field import find_prior
from jaxfdr.search.solving.plausible import PilotRange
from jaxfdr.search.solving.scan import turns
from jaxfdr.search.solving.target import Target

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 100


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Solution(ShownAsText, Result):
    """The `value` of the field at which the metric meets the target, or None if none that was tried does.

    The true value is from `low` to `high`. `met` and `missed` hold the metric on the two sides of it, and
    `best` is the best point of the curve. `model` and `procedure` have the value, or else that of `best`.
    """

    answer: str
    field: str
    target: Target
    value: float | None
    low: float
    high: float
    met: Point | None
    missed: Point | None
    best: Point
    crossings: tuple[Crossing, ...]
    points: tuple[Point, ...]
    is_monotone: bool
    is_tie: bool
    pilot: PilotRange | None
    model: Any
    procedure: Any

    @property
    def reached(self) -> bool:
        """Whether any value that was tried meets the target."""
        return self.value is not None

    def curve(self) -> "pd.DataFrame":
        """The metric at every value that was tried."""
        import pandas as pd

        return pd.DataFrame(self.points, columns=Point._fields)

    def to_dict(self) -> dict[str, Any]:
        names = "answer", "field", "value", "reached", "is_monotone", "is_tie"
        crossings = [{name: getattr(each, name) for name in Crossing._fields[:4]} for each in self.crossings]
        return (
            super().to_dict()
            | {name: getattr(self, name) for name in names}
            | {"low": self.rows[0].to_json()["low"], "high": self.rows[0].to_json()["high"]}
            | {"crossings": crossings, "curve": [point._asdict() for point in self.points]}
        )

    def __repr__(self) -> str:
        table = [[self.field, self.target.name, "stderr", "low", "high", "replicates"]]
        for point in sorted(filter(None, (self.met, self.missed))) or [self.best]:
            cells = rounded_cells(point.row("", "", wording.number(point.value)))
            table.append([*cells, f"{point.replicates:,}" if point.replicates else "exact"])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  " + "  ".join(map(str.rjust, line, widths)) for line in table)
        setting = (shorten(text, 2 * _WIDTH) for text in self.rows[0][:2])
        answer, note = (textwrap.fill(text, _WIDTH) for text in (self.answer, self.note))
        return "\n".join([answer, "", *lines, "", *setting, note])


def _value_row(curve: Curve, first: Crossing, pilot: PilotRange | None) -> Row:
    """Its standard error is the one that its interval implies. An open end is NaN, for JSON's sake."""
    low, high = (end if math.isfinite(end) else math.nan for end in (pilot or first[1:])[:2])
    is_simulated = bool(first.met.replicates)
    stderr = (high - low) / (2 * (1.96 if pilot else SURE)) if is_simulated else 0.0
    point = Point(first.value, first.value, stderr, low, high, first.met.replicates)
    return (
        _row(curve, point, curve.field.name)
        .qualified("end of the range searched", first.missed is None)
        .qualified("tie", curve.field.whole and low < high and not pilot)
        .qualified("with the pilot's error", bool(pilot))
        .qualified("open interval", math.isnan(stderr))
    )


def _row(curve: Curve, point: Point, metric: str) -> Row:
    model, procedure = curve.field.at(point.value)
    return point.row(repr(model), repr(require_procedure(procedure)), metric)


def _rows(curve: Curve, found: list[Crossing], best: Point, pilot: PilotRange | None) -> list[Row]:
    """The value, and then the metric on each side of it."""
    metric = curve.target.name
    if not found:
        blank = Point(best.value, math.nan, math.nan, math.nan, math.nan, best.replicates)
        return [
            _row(curve, blank, curve.field.name).qualified("target not reached"),
            _row(curve, best, metric).qualified("the best found").qualified("target not reached"),
        ]
    sides = {metric: found[0].met, f"{metric}_missed": found[0].missed}
    return [
        _value_row(curve, found[0], pilot).qualified("first of several crossings", len(found) > 1),
        *(_row(curve, point, name) for name, point in sides.items() if point),
    ]


def solution_of(curve: Curve, found: list[Crossing], pilot: PilotRange | None) -> Solution:
    best, first = max(curve.points, key=curve.surplus), found[0] if found else None
    place = first.value if first else best.value
    model, procedure = curve.field.at(place)
    low, high = (pilot or first[1:])[:2] if first else (math.nan, math.nan)
    misfits = bool((fitted := find_prior(model)) and fitted[1].misfits)
    rows = (row.qualified("the prior misfits the pilot", misfits) for row in _rows(curve, found, best, pilot))
    return Solution(
        tuple(rows),
        wording.note(curve, found, first.met if first else best),
        why="The exact engine serves this question."
        if curve.is_exact(place)
        else curve.setup(place).plan.why,
        answer=wording.answer(curve, found, best, pilot),
        field=curve.field.name,
        target=curve.target,
        value=first.value if first else None,
        low=low,
        high=high,
        met=first.met if first else None,
        missed=first.missed if first else None,
        best=best,
        crossings=tuple(found),
        points=tuple(curve.points),
        is_monotone=not turns(curve) and len(found) < 2,
        is_tie=bool(first and curve.field.whole and first.low < first.high),
        pilot=pilot,
        model=model,
        procedure=procedure,
    )
