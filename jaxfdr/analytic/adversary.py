"""A checked setting of a rule and a rival, solved on ever finer grids."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.analytic.bellman import BellmanProblem, FixedTest
from jaxfdr.analytic.induction import best_point, best_policy
from jaxfdr.analytic.refine import LEAST_SIZES, Refined, refine
from jaxfdr.analytic.wealth_grid import (
    GRID_SIZES,
    WealthGrid,
    grid_sizes,
    make_grid,
    moves_at,
    node_placement,
    reachable,
    wealth_range,
)
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.memo import current_memo
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.sets import SIGNS
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.runtime import on_every_core
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.selectors import SingleStepRule
from jaxfdr.procedures.vetting import require_procedure

MEASURES = ("risk", "rejections")
_MOST_STATE_STEPS = 110_000_000
_LEAST_STEPS = 400  # a shorter stream counts as this long, which bounds the states as well
_MOST_ITERATIONS = 30


class Extreme(NamedTuple):
    """A largest value, and the (X, Y) that reaches it. As errors to allow, X and Y are free by default."""

    value: float
    x: float = math.inf
    y: float = math.inf

    @property
    def point(self) -> np.ndarray:
        return np.array([self.x, self.y])


@jax.jit
def fixed_test(rule: SingleStepRule, n: Any) -> FixedTest:
    """A single-step rule among n tests."""
    cutoff = gaussian.finite_cutoff(rule.level(1.0, n), rule.sides)
    return FixedTest(cutoff, rule.shrinkage(jax.numpy.ones(())))


def _certain_rejections(rule: Any, n: int) -> tuple[bool, bool]:
    """Whether some test, and whether every test, has a level of 1, and so rejects any mean."""
    if rule.form is Form.SINGLE_STEP:
        certain = bool(rule.level(1.0, n) >= 1)
        return certain, certain
    rule = with_array_leaves(rule)
    least, most = np.exp(reachable(rule, n - 1))
    reached = np.geomspace(least, most, 256)
    # As long as the level stays at 1, the wealth has one path.
    path = (rule.w0 + (rule.omega - 1) * np.arange(n)).clip(min=gaussian.SMALLEST_LEVEL)
    return bool(np.any(moves_at(rule, reached).level >= 1)), bool(np.all(moves_at(rule, path).level >= 1))


class Adversary:
    """Chooses each mean, knowing the outcomes so far. Use it with x64 on."""

    def __init__(
        self, procedure: Any, n: Any, versus: Any = None, measure: str = "risk", signs: str = "both"
    ) -> None:
        if require_procedure(procedure).form is not Form.WEALTH_CHAIN:
            raise InputError(f"The procedure must be an AlphaInvesting(...), not {brief(procedure)}.")
        if versus is not None and require_procedure(versus).form not in Form.WEALTH_CHAIN | Form.SINGLE_STEP:
            raise InputError(
                f"versus must be an AlphaInvesting(...) or a single-step rule, not {brief(versus)}."
            )
        self.procedure, self.versus = procedure, versus
        self.measure = checks.choice("measure", measure, MEASURES)
        self.signs = checks.choice("signs", signs, SIGNS)
        # Under independent noise, a two-sided test does the same to a mean and to its negative.
        self.signed = signs == "both" and procedure.sides == 1
        self.two_rules = versus is not None and versus.form is Form.WEALTH_CHAIN
        self.n = checks.whole("n", n, "[1, 5000]" if self.two_rules else "[1, 1e5]")
        if versus is not None and versus.sides != procedure.sides:
            raise InputError("The two procedures must have the same number of sides.")
        for each in filter(None, (procedure, versus)):
            if not require_procedure(each, self.n).has_known_risk and measure == "risk":
                raise InputError(f"There is no exact form for the estimates of {type(each).__name__}.")
        self._rules = with_array_leaves([procedure, versus] if self.two_rules else [procedure])
        self._ranges = [wealth_range(rule, self.n) for rule in self._rules]
        partly_certain = (_certain_rejections(rule, self.n) == (True, False) for rule in self._rules)
        if self.signed and measure == "risk" and any(partly_certain):
            raise InputError(
                "There is no exact form for negative means where only some tests have level 1; "
                'give signs="positive".'
            )
        sizes = (16, *GRID_SIZES) if self.two_rules else GRID_SIZES
        steps = max(self.n, _LEAST_STEPS)
        self.sizes = [size for size in sizes if size ** len(self._rules) * steps <= _MOST_STATE_STEPS]
        self._memo = current_memo()
        self._bellmans: dict[int, BellmanProblem] = {}

    @functools.cached_property
    def _refined_sizes(self) -> Sequence[int]:
        pairs = zip(self._rules, self._ranges, strict=True)
        return min((grid_sizes(rule, ends, self.sizes) for rule, ends in pairs), key=len)

    @functools.cached_property
    def _placements(self) -> list[Callable[[int], np.ndarray]]:
        return list(map(node_placement, self._rules, self._ranges))

    @property
    def names(self) -> tuple[str, str]:
        """The metrics that X and Y are."""
        return f"{'oracle' if self.versus is None else 'versus'}_{self.measure}", self.measure

    def require_bounded(self, what: str, *directions: Any) -> None:
        """Refuses if a X + b Y has no largest value in one of the directions. `what` names it."""
        if not self.signed or self.measure != "risk":
            return

        def growth(weight: float, rule: Any) -> float:
            """The most that a side's weighted risk can gain per mean², as one mean falls without end."""
            if rule is None:
                return 0
            some, every = _certain_rejections(rule, self.n)
            return 0 if (every if weight > 0 else some) else weight

        if any(growth(a, self.versus) + growth(b, self.procedure) > 1e-9 * abs(b) for a, b in directions):
            raise InputError(
                f"{what} is unbounded: a one-sided rule does not reject a very negative mean, and so loses "
                'its square. Give signs="positive" for means of at least 0, or use a two-sided rule.'
            )

    def bellman(self, size: int) -> BellmanProblem:
        """The Bellman problem on `size` wealths."""
        if size not in self._bellmans:
            rule = make_grid(self._rules[0], self._placements[0](size))
            counts_rejections = self.measure == "rejections"
            self._bellmans[size] = BellmanProblem(rule, self._rival(size), counts_rejections, self.signed)
        return self._bellmans[size]

    def _rival(self, size: int) -> WealthGrid | FixedTest | None:
        if self.two_rules:
            return make_grid(self._rules[1], self._placements[1](size))
        return None if self.versus is None else fixed_test(with_array_leaves(self.versus), np.float64(self.n))

    def point(self, direction: Any, size: int) -> np.ndarray:
        """The (X, Y) that goes furthest in `direction`."""
        inputs = "point", self.procedure, np.asarray(direction, float), size
        return self._memo.recall(inputs, lambda: best_point(self.bellman(size), direction, self.n))

    def prepare(self, direction: Any) -> None:
        """Finds, on every core, the points that `support` is sure to need."""
        on_every_core(functools.partial(self.point, direction), self._refined_sizes[:LEAST_SIZES][::-1])

    def policy(self, direction: Any, size: int) -> np.ndarray:
        """The mean that gets there, by test, rival's wealth and rule's wealth."""
        return best_policy(self.bellman(size), direction, self.n)

    def support(self, direction: Any, allowed: Callable[[Extreme], Extreme]) -> Refined:
        """The `Extreme` of a X + b Y, refined until its errors are `allowed`."""

        def evaluate(size: int) -> Extreme:
            point = self.point(direction, size)
            return Extreme(point @ direction, *point)

        return self._refine(evaluate, allowed)

    def ratio_on(self, size: int, guess: float, tolerance: float) -> Extreme:
        """The largest (1 + Y) / (1 + X) on one grid.

        Dinkelbach's iteration: the point that maximises Y - r X has a ratio above r, unless r is the largest.
        """
        for _ in range(_MOST_ITERATIONS):
            x, y = self.point((-guess, 1.0), size)
            ratio = (1 + y) / (1 + x)
            if abs(ratio - guess) < tolerance * ratio:
                break
            guess = ratio
        return Extreme(ratio, x, y)

    def largest_ratio(self, tolerance: float) -> Refined:
        """`ratio_on`, refined. Each grid starts from the answer of the last."""
        latest = Extreme(1.0)

        def evaluate(size: int) -> Extreme:
            nonlocal latest
            latest = self.ratio_on(size, latest.value, tolerance / 100)
            return latest

        return self._refine(evaluate, lambda found: Extreme(tolerance * found.value))

    def _refine(self, evaluate: Callable[[int], Extreme], allowed: Callable[[Extreme], Extreme]) -> Refined:
        def allowed_errors(values: np.ndarray) -> np.ndarray:
            return np.array(allowed(Extreme(*values)))

        refined = refine(evaluate, self._refined_sizes, allowed_errors)
        # A maximum has kinks, around which three grids can agree better than they are right.
        least = np.nan_to_num(allowed_errors(refined.values) / 5, posinf=0)
        return refined._replace(errors=np.maximum(refined.errors, least))
