"""Scores groups by simulation, and spends most on the points that might win."""

import functools
import math
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import is_wholly_built_in
from jaxfdr.evaluation.simulation import Setup, Simulation
from jaxfdr.models.grouped import Groups
from jaxfdr.numerics.runtime import on_every_core
from jaxfdr.procedures.base import Form
from jaxfdr.search.counted import Figure, SimulatedObjective
from jaxfdr.search.dependence.arrangement import MOST_FACTORS, MOST_GROUPS, Arrangement
from jaxfdr.search.dependence.space import DependenceSpace, leaves_one_out
from jaxfdr.search.objective import CAREFUL, DECISIVE, PLANNED_REPLICATES, ROUGH
from jaxfdr.search.problem import LONGEST_VECTOR, Problem

# An error rate needs more replicates than a risk. Each effort is a race of heats, as simulated tests.
_HEATS = {
    ROUGH: (1 << 22, 1 << 24),
    CAREFUL: (1 << 22, 1 << 24, 1 << 26),
    DECISIVE: (1 << 24, 1 << 26, 1 << 28),
}
# The relative standard error at which a point needs no further heat.
_ENOUGH = {ROUGH: 5e-3, CAREFUL: 2e-3, DECISIVE: 5e-5}
_HOPELESS = 3  # standard errors behind the leader
_SURVIVORS = 4  # one in this many goes on to the next heat
_LEAST_GAIN = 2e-3
_MOST_TESTS_DRAWN = 512
_LEAST_WHOLE_TESTS = 4096


class RacedObjective(SimulatedObjective):
    """`tried` holds every model that was scored, and `refused` the cause where a built-in rule gave up."""

    def __init__(self, problem: Problem, seed: int) -> None:
        space = DependenceSpace(problem, seed)
        settings = problem.procedure, problem.versus, seed, problem.engine == "auto", problem.least
        super().__init__(problem.metric, space, *settings)
        self.problem = problem
        self.tried: set[bytes] = set()
        self.refused: dict[bytes, str] = {}
        # One path for every point, so that one compilation serves them all.
        self.method = "dense" if problem.n <= LONGEST_VECTOR else "auto"
        is_penalized = any(each.form is Form.PENALIZED for each in problem.procedures)
        if (problem.n > _MOST_TESTS_DRAWN or leaves_one_out(problem)) and not is_penalized:
            self.method = "counts" if problem.is_countable() else self.method

    def replicates(self, effort: int, tests: int) -> int:
        # A rule that takes whole batteries may fit a model to each, which its number of tests does not show.
        is_whole = any(each.form is Form.WHOLE for each in self.problem.procedures)
        return super().replicates(effort, max(tests, _LEAST_WHOLE_TESTS * is_whole))

    def is_exact(self, point: Any) -> bool:
        return False

    def figure(self, point: Arrangement, effort: int, heats: int | None = None) -> Figure:
        """The metric and its standard error, from the first of these `heats` that is precise enough."""
        for tests in _HEATS[effort][:heats]:
            figure = self._heat(point, tests)
            if figure.relative_error < _ENOUGH[effort]:
                break
        return figure

    def score(self, point: Any, effort: int, simulated: bool = False) -> float:
        """The figure less its standard error, so that luck does not beat a precise rival."""
        figure = self.figure(point, effort)
        return figure.value - figure.stderr

    def scores(self, points: list[Any], effort: int, simulated: bool = False) -> np.ndarray:
        """A point that drops out of the race keeps its last score, but never one above the winner's."""
        scores, running = np.full(len(points), -np.inf), np.arange(len(points))
        for heats in range(1, len(_HEATS[effort]) + 1):
            heat = functools.partial(self.figure, effort=effort, heats=heats)
            values, errors = np.array(on_every_core(heat, [points[k] for k in running])).T
            scores = scores.clip(max=np.nextafter((values - errors).max(), -np.inf))
            scores[running] = values - errors
            # The finalists are few, and none of them is dropped for its rank alone.
            places = None if effort == DECISIVE else max(2, len(running) // _SURVIVORS)
            leaders = np.argsort(-values, kind="stable")[:places]
            behind = values.max() - _HOPELESS * np.hypot(errors, errors[leaders[0]])
            running = running[leaders[values[leaders] >= behind[leaders]]]
        if effort != ROUGH and self.refused and len(self.refused) == len(self.tried):
            raise InputError(next(iter(self.refused.values())))
        return scores

    def least_gain(self, *points: Any) -> float:
        """About one standard error. A smaller gain is mostly the luck of the shared draws."""
        error = self.figure(points[0], CAREFUL).relative_error
        return max(error, _LEAST_GAIN) if math.isfinite(error) else _LEAST_GAIN

    def fresh(self, point: Any) -> Simulation:
        return self.run_fresh(Setup.of(*self.setting(point), self.scoring, 1 << 20, self.fresh_method))

    @property
    def fresh_method(self) -> str:
        """Only the counts path can leave one test out under a factor."""
        return "counts" if self.method == "counts" else "auto"

    def _heat(self, point: Arrangement, tests: int) -> Figure:
        name = b"".join(each.tobytes() for each in point)
        self.tried.add(name)
        try:
            return self._simulated(point, tests)
        except InputError as error:
            rule = self.problem.procedure
            if not (rule.form is Form.WHOLE and is_wholly_built_in(rule)) or hasattr(rule, "function"):
                raise InputError(f"Under {self.space.member(point)}: {error}") from error
            self.refused[name] = str(error)
            return Figure(-math.inf, 0)

    def _setup(self, point: Arrangement) -> Setup:
        """Empty groups fill the point up to one shape. Theirs are the loadings that keep idle factors."""
        counts = self.method == "counts"
        if self.problem.dependence != "none":
            point = point.with_factors(1 if counts else MOST_FACTORS)
        spare = MOST_GROUPS + 1 - len(point.sizes)
        if spare > 0:
            loadings = np.pad(point.loadings, [(0, spare), (0, 0)], constant_values=0.5)
            sizes, means = np.pad(point.sizes, (0, spare)), np.pad(point.means, (0, spare), constant_values=1)
            point = Arrangement(sizes, means, loadings)
        model: Groups = self.space.member(point)
        return Setup.of(
            model, self.problem.procedures, self.scoring, PLANNED_REPLICATES, self.method, controls=counts
        )
