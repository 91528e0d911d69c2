"""The metric as a function of the field, evaluated only as precisely as each question needs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxfdr.analytic.recipes import BatteryRecipe
from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import current_memo
from jaxfdr.core.metrics import Scoring, usual_metrics
from jaxfdr.core.results import Row
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.evaluation.exact import exact
from jaxfdr.evaluation.simulation import Setup, scoring_for
from jaxfdr.planner import RECIPES, exact_obstacle
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.solving.field import Field, find_prior
from jaxfdr.search.solving.target import Target

#: A figure is surely on one side of the target at this many standard errors. That leaves room for the
#: dozens of looks that one search takes.
SURE = 3.5
FIRST_REPLICATES, REPORTED_REPLICATES = 256, 4096
_GROWTH = 4
# One layout serves every count of replicates, so that adding some compiles nothing.
_LAYOUT_REPLICATES = 1 << 14
_MOST_TESTS, _MOST_REPLICATES, _FEWER_REPLICATES = 1 << 29, 1 << 22, 1 << 14
_EXACT_TOLERANCE, _MOST_EXACT_WORK, _LONGEST_EXACT_STREAM = 1e-4, 1e9, 2000


class Point(NamedTuple):
    """The metric at one value of the field. A computed figure has no replicates."""

    value: float
    estimate: float
    stderr: float
    low: float
    high: float
    replicates: int

    @property
    def sure_range(self) -> tuple[float, float]:
        stretch = SURE / 1.96 if self.replicates else 1
        low, high = (self.estimate + stretch * (end - self.estimate) for end in (self.low, self.high))
        return low, high

    @property
    def margin(self) -> float:
        low, high = self.sure_range
        return (high - low) / 2

    def differs_from(self, other: "Point") -> bool:
        return abs(self.estimate - other.estimate) > self.margin + other.margin + 1e-9 * abs(self.estimate)

    def row(self, model: str, procedure: str, metric: str) -> Row:
        return Row(model, procedure, metric, *self[1:5], "simulated" if self.replicates else "computed")


@dataclasses.dataclass(frozen=True)
class Question:
    """The checked arguments of `solve`."""

    field: Field
    target: Target
    between: tuple[float, float] | None
    tolerance: float | None
    most_replicates: int | None
    engine: str
    seed: int
    eta: float
    loss: float
    oracle: str

    def scoring(self, model: Any) -> Scoring:
        return scoring_for(model, self.eta, self.loss, self.oracle, self.target.added)

    def setup(self, model: Any, procedure: Any) -> Setup:
        return Setup.of(model, [procedure], self.scoring(model), _LAYOUT_REPLICATES)

    def is_exact(self, model: Any, procedure: Any) -> bool:
        has_form = self.target.name in usual_metrics() and self.loss == 2 and self.oracle != "threshold"
        # A pilot's error is far larger than a simulation's, and its many priors would each compile a chain.
        is_wanted = self.engine == "auto" and not find_prior(model)
        return is_wanted and has_form and _is_quickly_exact(model, require_procedure(procedure))


def _is_quickly_exact(model: Any, procedure: Any) -> bool:
    """Quick enough, that is, to be done dozens of times."""
    if exact_obstacle(model, procedure):
        return False
    kind = RECIPES[procedure.form]
    if not issubclass(kind, BatteryRecipe):
        return model.n <= _LONGEST_EXACT_STREAM
    try:
        recipe = kind.for_law(*with_array_leaves((model, procedure)))
    except InputError:  # too much work even to be done once
        return False
    return recipe.work(recipe) <= _MOST_EXACT_WORK


def replicate_cost(setup: Setup) -> float:
    """In drawn tests."""
    return setup.plan.tests * getattr(setup.model, "draws_per_test", 1)


class Curve:
    """Every value of the field runs from the same seed, which makes the curve smoother than its errors."""

    def __init__(self, question: Question, report: Callable[[float], None] = lambda _: None) -> None:
        self.question, self.field, self.target = question, question.field, question.target
        #: Why the search could not go further, for people.
        self.limits: list[str] = []
        self._report = report
        self._found: dict[float, Point] = {}
        self._memo = current_memo()
        self._name = repr(self.field.model)
        self.is_exact = functools.cache(lambda value: question.is_exact(*self.field.at(value)))
        self.setup = functools.lru_cache(4)(lambda value: question.setup(*self.field.at(value)))

    @property
    def points(self) -> list[Point]:
        """In order, without those at which the metric is undefined."""
        return sorted(each for each in self._found.values() if not math.isnan(each.estimate))

    def surplus(self, point: Point) -> float:
        return self.target.surplus(point.estimate)

    def side(self, point: Point) -> int:
        """1 if the point surely meets the target, -1 if it surely does not, and otherwise 0."""
        worst, best = sorted(map(self.target.surplus, point.sure_range))
        return 1 if worst >= 0 else -1 if best < 0 else 0

    def brackets(self) -> list[tuple[Point, Point]]:
        """Each pair of sure points between which the curve crosses the target."""
        pairs = itertools.pairwise(filter(self.side, self.points))
        return [(left, right) for left, right in pairs if self.side(left) != self.side(right)]

    def at(self, value: float, replicates: int = FIRST_REPLICATES) -> Point:
        """The metric from at least so many replicates, if that many are allowed."""
        point = self._found.get(value)
        if point is None or 0 < point.replicates < replicates:
            try:
                point = self._found[value] = self._evaluated(value, replicates, point)
            except InputError as error:
                raise InputError(f"With {self.field.name} = {value}: {error}") from error.__cause__
        return point

    def settle(self, value: float, margin: float = 0, most: float = math.inf) -> Point:
        """Adds replicates until the side is sure, the error is within `margin`, or they reach the most."""
        point = self.at(value)
        while point.replicates and not self.side(point) and point.margin > margin:
            if point.replicates >= min(most, self.most_replicates(value)):
                break
            point = self.at(value, _GROWTH * point.replicates)
        return point

    def most_replicates(self, value: float) -> int:
        if self.question.most_replicates:
            return self.question.most_replicates
        setup = self.setup(value)
        work = setup.plan.host_work
        # Python functions are slow, and a pilot's own error is far larger than that of so many.
        most = _FEWER_REPLICATES if (work and any(work)) or find_prior(setup.model) else _MOST_REPLICATES
        # More replicates may settle a whole number, but only add a digit to any other.
        tests = _MOST_TESTS if self.field.whole else _MOST_TESTS / 2
        return min(max(1 << int(tests / replicate_cost(setup)).bit_length(), REPORTED_REPLICATES), most)

    def _evaluated(self, value: float, replicates: int, known: Point | None) -> Point:
        question, name = self.question, self.target.name
        model, procedure = self.field.at(value)
        is_exact = self.is_exact(value)
        count = 0 if is_exact else min(replicates, self.most_replicates(value))
        if known and known.replicates >= count:
            return known

        def figure() -> Any:
            if is_exact:
                options: dict[str, Any] = {"eta": question.eta, "oracle": question.oracle, "progress": False}
                return exact(model, procedure, tolerance=_EXACT_TOLERANCE, **options).get(name)[3:7]
            return self.setup(value).run(count, question.seed, lambda _: None).get(name)[3:7]

        estimate, stderr, low, high = self._memo.recall((self._name, value, count), figure).tolist()
        if math.isnan(stderr) and not math.isnan(estimate):
            raise InputError(f"The noise is too heavy-tailed for {name} to have a standard error.")
        self._report(1)
        return Point(value, estimate, stderr, low, high, count)
