"""Tuning under promises: the best parameters at which the worst error rates found stay within limits.

It alternates two steps. A search finds the worst model at the present parameters, and the parameters are
then tuned against all the models found so far, until a search finds nothing new.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.search.climb import Climb, search
from jaxfdr.search.dependence.objective import RacedObjective
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import CAREFUL, DECISIVE, Objective
from jaxfdr.search.problem import Problem
from jaxfdr.search.space import Space

_ROUNDS, _STARTS = 6, 2
_MARGIN = 2  # standard errors by which a rate must stay inside its limit
_ROUNDING = 1e-6
_NEAR = 0.2  # a rate this near its limit, on the log scale, is worth a decisive score
_STRIDES = (0.1, 0.3, 1, 2, 4, 8, 16)
_GOAL_GAIN = 5e-3


class Promise(NamedTuple):
    """The worst case of `problem` must not pass `limit`."""

    problem: Problem
    limit: float


class OneModel(Space):
    """A space that leaves a search nothing to choose."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def member(self, point: Any) -> Any:
        return self.model

    def starts(self) -> list[list[np.ndarray]]:
        return [[np.zeros(0)]]


def promises_of(subject_to: Any, procedure: Any, n: int, **settings: Any) -> list[Promise]:
    """The argument `subject_to`, checked."""
    if not isinstance(subject_to, Mapping) or not subject_to:
        raise InputError('subject_to must give the limit of each metric, such as {"fdr": 0.05}.')
    promises = []
    for name, limit in subject_to.items():
        metric = require_metric(name, n)
        if metric.is_benefit:
            raise InputError(
                f"subject_to sets upper limits, so it cannot hold {metric.name}; make that the objective."
            )
        limit = checks.real(f"The limit on {metric.name}", limit, f"(0, {metric.largest})")
        promises.append(Promise(Problem(procedure, n, "groups", objective=metric, **settings), limit))
    return promises


class Kept(NamedTuple):
    """The tuned point, the searches there for the goal and each promise, and the goal's value by round."""

    point: Any
    goal: list[Climb]
    promises: list[list[Climb]]
    history: list[float]


class PromiseTuner:
    """Minimises the score of the `goal`'s worst case, which for power is minus the least power."""

    def __init__(self, goal: Problem, promises: list[Promise], space: Space, seed: int) -> None:
        self.goal, self.promises, self.space, self.seed = goal, promises, space, seed
        self.goal_points: list[Any] = []
        self.promise_points: list[list[Any]] = [[] for _ in promises]

    def objective(self, problem: Problem, point: Any) -> Any:
        return objective_of(problem.with_procedure(self.space.member(self.space.projected(point))), self.seed)

    def run(self, report: Callable[[float], None]) -> Kept:
        point, history = self.space.projected(next(iter(self.space.starts()))[0]), []
        for done in range(_ROUNDS):
            share = 0.5 ** (done + 1) / (1 + len(self.promises))
            known = self._goal_at(point)
            goal = self._searched(self.objective(self.goal, point), self.goal_points, share, report)
            objectives = [self.objective(each.problem, point) for each in self.promises]
            pairs = zip(objectives, self.promise_points, strict=True)
            found = [self._searched(each, points, share, report) for each, points in pairs]
            history.append(goal[0].score)
            # The margin that was left covers the luck of a new winner.
            rates = (
                each.figure(won[0].point, DECISIVE).value for each, won in zip(objectives, found, strict=True)
            )
            are_kept = all(
                rate <= each.limit * (1 + _ROUNDING) for rate, each in zip(rates, self.promises, strict=True)
            )
            is_settled = goal[0].score <= known + _GOAL_GAIN * abs(known) or done == _ROUNDS - 1
            if done and are_kept and is_settled:
                return Kept(point, goal, found, history)
            point = self._best_within_limits(point)
        raise InputError(
            f"In {_ROUNDS} rounds, every setting that was tried broke a promise under some new model."
        )

    def _searched(
        self, objective: Objective, points: list[Any], share: float, report: Callable[[float], None]
    ) -> list[Climb]:
        """A search, in which the earlier winners compete too. Its own winner joins them."""
        if isinstance(objective.space, OneModel):
            points[:] = objective.space.starts()[0]
            return [Climb(points[0], [objective.score(points[0], CAREFUL)])]
        found = search(objective, _STARTS, None, lambda done: report(share * done), points)
        points.append(found[0].point)
        return found

    def _goal_at(self, point: Any) -> float:
        objective = self.objective(self.goal, point)
        return max((objective.score(each, CAREFUL) for each in self.goal_points), default=-math.inf)

    def _slack_at(self, point: Any) -> float:
        """The least log of a limit over its rate with the margin, among promises and known models."""

        def slack(objective: RacedObjective, model: Any, limit: float, effort: int) -> float:
            value, stderr = objective.figure(model, effort)
            return math.log(limit * (1 + _ROUNDING) / max(value + _MARGIN * stderr, 1e-3 * limit))

        slacks = []
        for (problem, limit), models in zip(self.promises, self.promise_points, strict=True):
            objective = self.objective(problem, point)
            for model in models:
                rough = slack(objective, model, limit, CAREFUL)
                slacks.append(rough if abs(rough) > _NEAR else slack(objective, model, limit, DECISIVE))
        return min(slacks)

    def _best_within_limits(self, start: np.ndarray) -> np.ndarray:
        from scipy.optimize import minimize

        tried: dict[tuple[float, ...], tuple[float, float]] = {}

        def at(point: np.ndarray, which: int) -> float:
            """The goal, or the slack. Outside a parameter's range both are hopeless."""
            if (key := tuple(point)) not in tried:
                try:
                    tried[key] = self._goal_at(point), self._slack_at(point)
                except InputError:
                    tried[key] = max((goal for goal, _ in tried.values()), default=0), -10
            return tried[key][which]

        def best_kept() -> np.ndarray:
            kept = [point for point, (_, slack) in tried.items() if slack >= 0]
            return np.array(min(kept, key=lambda point: (tried[point][0], tried[point][1])))

        # A rate can be flat where it is broken, which would strand a local method.
        inside = next((each for each in _around(start) if at(each, 1) >= 0), None)
        if inside is None:
            limits = ", ".join(f"{each.problem.metric.name} at {each.limit:g}" for each in self.promises)
            raise InputError(f"No setting of {self.goal.procedure} that was tried keeps the worst {limits}.")
        goal, slack = (functools.partial(at, which=k) for k in range(2))
        options = {"rhobeg": 0.3, "tol": 0.01, "maxiter": 25 * len(start)}
        bounds = [(each - _STRIDES[-1], each + _STRIDES[-1]) for each in start]
        minimize(
            goal,
            inside,
            method="COBYLA",
            bounds=bounds,
            constraints={"type": "ineq", "fun": slack},
            options=options,
        )
        # That method ends short of the edge, on either side. Secant steps then aim a little inside it.
        for _ in range(3):
            inside = best_kept()
            beyond = [np.array(point) for point, (score, _) in tried.items() if score < goal(inside)]
            if not beyond or slack(inside) < 1e-3:
                break
            end = min(beyond, key=lambda point: float(np.linalg.norm(point - inside)))
            slack(inside + (end - inside) * (slack(inside) - 2e-4) / (slack(inside) - slack(end)))
        return best_kept()


def _around(centre: np.ndarray) -> Iterator[np.ndarray]:
    """The point, and then others ever farther from it: along the diagonal, and along each axis."""
    yield centre
    directions = np.unique(np.vstack([np.ones(len(centre)), np.eye(len(centre))]), axis=0)[::-1]
    for stride in _STRIDES:
        yield from (centre + way * stride * direction for way in (-1, 1) for direction in directions)
