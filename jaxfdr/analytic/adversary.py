"""A checked contest between a rule and a rival, solved on ever finer grids."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr import checks, gaussian
from jaxfdr.analytic.bellman import Contest, solve
from jaxfdr.analytic.refine import Settled, refine
from jaxfdr.analytic.wealth_grid import GRID_SIZES, grid_sizes, make_grid, wealth_range
from jaxfdr.errors import InputError
from jaxfdr.memo import current_memo
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.selectors import SingleStepRule
from jaxfdr.spec import with_array_leaves

MEASURES = ("risk", "rejections")
_MOST_STATE_STEPS = 110_000_000


@jax.jit
def fixed_test(rule: SingleStepRule, n: Any) -> tuple[Any, Any]:
    """The cutoff and shrinkage of a single-step rule among n tests."""
    return gaussian.finite_cutoff(rule.level(1.0, n), rule.sides), rule.shrinkage(jax.numpy.ones(()))


class Adversary:
    """Chooses each mean, knowing the outcomes so far. Use it with x64 on."""

    def __init__(self, procedure: Any, n: Any, versus: Any = None, measure: str = "risk") -> None:
        self.procedure = checks.instance("The procedure", procedure, AlphaInvesting, "an AlphaInvesting(...)")
        kinds = AlphaInvesting, SingleStepRule, type(None)
        self.versus = checks.instance("versus", versus, kinds, "an AlphaInvesting(...) or a single-step rule")
        self.measure, self.two_rules = (
            checks.choice("measure", measure, MEASURES),
            isinstance(versus, AlphaInvesting),
        )
        self.n = checks.whole("n", n, "[1, 5000]" if self.two_rules else "[1, 1e5]")
        if versus is not None and versus.sides != procedure.sides:
            raise InputError("The two procedures must have the same number of sides.")
        rules = with_array_leaves([procedure, versus][: 1 + self.two_rules])
        self.ranges = [(rule, wealth_range(rule, self.n)) for rule in rules]
        self._memo = current_memo()
        self._contests: dict[int, tuple[Contest, int]] = {}
        sizes = [16] * self.two_rules + list(GRID_SIZES)
        self.sizes = [size for size in sizes if size ** len(rules) * max(self.n, 400) <= _MOST_STATE_STEPS]

    @property
    def _refined_sizes(self) -> Sequence[int]:
        return min((grid_sizes(rule, ends, self.sizes) for rule, ends in self.ranges), key=len)

    @property
    def names(self) -> tuple[str, str]:
        """The metrics that X and Y are."""
        return f"{'oracle' if self.versus is None else 'versus'}_{self.measure}", self.measure

    def contest(self, size: int) -> tuple[Contest, int]:
        """The contest on `size` wealths, and a number of heights that is refined along with them."""
        if size not in self._contests:
            rule, *rivals = (make_grid(each, ends, size) for each, ends in self.ranges)
            if self.versus is not None and not rivals:
                rivals = [fixed_test(with_array_leaves(self.versus), np.float64(self.n))]
            contest = Contest(rule, rivals[0] if rivals else None, rule.sides, self.measure == "rejections")
            spans = math.ceil((float(contest.highest_cutoff()) + 5) / 12)
            self._contests[size] = contest, 16 * spans * (size.bit_length() - 2)
        return self._contests[size]

    def point(self, direction: Any, size: int) -> np.ndarray:
        """The (X, Y) that goes furthest in `direction`."""
        (contest, heights), direction = self.contest(size), np.asarray(direction, float)
        inputs = "point", self.procedure, direction, size
        return self._memo.recall(inputs, lambda: solve(contest, direction, np.int64(self.n), heights, 0)[0])

    def policy(self, direction: Any, size: int) -> np.ndarray:
        """The mean that gets there, by test, rival's wealth and rule's wealth."""
        contest, heights = self.contest(size)
        return np.asarray(solve(contest, np.asarray(direction, float), np.int64(self.n), heights, self.n)[1])

    def support(self, direction: Any, allowed: Callable[[np.ndarray], Any]) -> Settled:
        """(a X + b Y, X, Y), refined until their errors are `allowed`."""

        def evaluate(size: int) -> np.ndarray:
            point = self.point(direction, size)
            return np.array([point @ direction, *point])

        return self._refine(evaluate, allowed)

    def ratio_on(self, size: int, guess: float, tolerance: float) -> np.ndarray:
        """(largest (1 + Y) / (1 + X), X, Y) on one grid, by Dinkelbach's iteration."""
        for _ in range(30):
            x, y = self.point((-guess, 1.0), size)
            previous, guess = guess, (1 + y) / (1 + x)
            if abs(guess - previous) < tolerance * guess:
                break
        return np.array([guess, x, y])

    def largest_ratio(self, tolerance: float) -> Settled:
        """`ratio_on`, refined."""
        found = [np.ones(3)]

        def evaluate(size: int) -> np.ndarray:
            found.append(self.ratio_on(size, found[-1][0], tolerance / 100))
            return found[-1]

        return self._refine(evaluate, lambda values: [tolerance * values[0], np.inf, np.inf])

    def _refine(self, evaluate: Callable[[int], np.ndarray], allowed: Callable[[np.ndarray], Any]) -> Settled:
        # A maximum has kinks, around which three grids can agree better than they are right.
        settled = refine(evaluate, self._refined_sizes, allowed)
        least = np.nan_to_num(np.asarray(allowed(settled.values)) / 5, posinf=0)
        return settled._replace(errors=np.maximum(settled.errors, least))
