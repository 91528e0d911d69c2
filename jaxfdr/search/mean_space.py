"""The built-in space of models: fixed means or an iid prior, within a set."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxfdr.analytic.figures import needs_losses_alone
from jaxfdr.core.errors import InputError
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.priors import Prior
from jaxfdr.procedures.base import Form
from jaxfdr.search import moves
from jaxfdr.search.counted import CountedObjective
from jaxfdr.search.dependence.objective import RacedObjective
from jaxfdr.search.group_space import GroupSpace
from jaxfdr.search.objective import CAREFUL, ROUGH, Objective
from jaxfdr.search.problem import LARGEST_MEAN, LONGEST_VECTOR, Candidate, Problem
from jaxfdr.search.space import Space
from jaxfdr.search.stream_moves import StreamMoves

# Past any cutoff, and low enough for a float32 z-score to keep its noise.
_HEIGHTS = 1e2, 1e4, 1e6
_LEAST_POWER = 0.1


class MeanSpace(Space):
    """Its points are `Candidate`s."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def member(self, point: Candidate) -> Model:
        problem, (heights, counts, positions) = self.problem, point
        if positions is None:
            weights = np.append(max(0, 1 - counts.sum() / problem.n), counts / problem.n).clip(max=1)
            return Prior(problem.n, np.append(0, heights), weights, noise=problem.noise)
        if problem.orderless and len(np.unique(heights)) <= 1:
            return Spikes(problem.n, len(heights), heights[:1].sum(), noise=problem.noise)
        return Means(point.means(problem.n), noise=problem.noise)

    def starts(self) -> list[list[Candidate]]:
        return moves.starts(self.problem)

    def projected(self, point: Candidate) -> Candidate:
        """The candidate moved into the set, in a standard form."""
        problem, (heights, counts, positions) = self.problem, point
        if positions is None:
            return Candidate(*problem.shrunk(heights, counts), None)
        positions, first = np.unique(positions.clip(0, problem.n - 1), return_index=True)
        heights = heights[first]
        most = min(problem.most_spikes, LONGEST_VECTOR)
        tallest = np.sort(np.argsort(-abs(heights), kind="stable")[:most])
        kept = tallest[heights[tallest] != 0]
        heights, counts = problem.shrunk(heights[kept], np.ones(len(kept)))
        if problem.n > LONGEST_VECTOR and len(kept):  # too long to spell out, so the spikes must be equal
            heights = np.full_like(heights, np.copysign(abs(heights).min(), heights.sum()))
        return Candidate(heights, counts, np.arange(len(kept)) if problem.orderless else positions[kept])

    def neighbours(self, point: Candidate, step: float, rng: np.random.Generator) -> Iterable[Candidate]:
        return moves.neighbours(self.problem, point, step, rng)

    def leaps(self, objective: Objective, point: Candidate) -> StreamMoves | None:
        problem = self.problem
        is_chain = problem.procedure.form is Form.WEALTH_CHAIN
        if problem.is_prior or problem.versus is not None or problem.least or not is_chain:
            return None
        recipes: Any = needs_losses_alone(problem.metric) and objective.recipes(point, CAREFUL)
        return StreamMoves(objective, problem, recipes[0].grid) if recipes else None

    def polished(self, objective: Objective, points: list[Candidate], optimizer: Any) -> list[Candidate]:
        if self.problem.least or any(each.form is Form.HOST for each in self.problem.procedures):
            return []
        from jaxfdr.search.ascent import ascend  # optax is slow to import

        return ascend(objective, self.problem, points, optimizer)


def objective_of(problem: Problem, seed: int) -> Objective:
    """The problem's metric over its space, or a refusal if that has no largest value."""
    space = problem.over if isinstance(problem.over, Space) else MeanSpace(problem)
    settings = problem.procedure, problem.versus, seed, problem.engine == "auto", problem.least
    objective = Objective(problem.metric, space, *settings)
    if space is not problem.over and problem.metric.grows_with_loss and not (problem.least or problem.signal):
        _require_bounded(objective, problem)
    if problem.over == "groups":
        return RacedObjective(problem, seed)
    return (
        CountedObjective(problem.metric, GroupSpace(problem), *settings) if problem.is_grouped else objective
    )


def _probes(problem: Problem) -> list[Candidate]:
    """Spikes of height 1: one at either end, and as many as a member of the set can send far away."""
    n = problem.n
    most = problem.most_spikes
    if problem.is_prior:
        # A prior can draw any number. In a ball, k means of height h have a chance of h^(-p k) to lose h².
        p = getattr(problem.within, "p", None)
        most = n if p is None else max(1, math.ceil(2 / p) - 1)
    most = min(most, n, LONGEST_VECTOR)
    places = dict.fromkeys([range(1), range(most), range(1) if problem.orderless else range(n - 1, n)])
    signs = (1.0, -1.0) if problem.signed else (1.0,)
    return [
        Candidate(np.full(len(at), sign), np.ones(len(at)), np.array(at)) for at in places for sign in signs
    ]


def _powers(objective: Objective, probe: Candidate) -> np.ndarray:
    """For each procedure, the power of the height at which its risk grows: 0 if it levels off."""

    def compute() -> np.ndarray:
        settings = (objective.setting(probe._replace(heights=each * probe.heights)) for each in _HEIGHTS)
        risks = np.array(
            [[each["loss"] for each in objective.expected(*setting, ROUGH)] for setting in settings]
        )
        rises = (risks[1:] - risks[0]).clip(min=len(probe.heights))
        return (np.log(rises[1] / rises[0]) / np.log(_HEIGHTS[2] / _HEIGHTS[1])).round(3)

    return objective.recall("growth", *probe, compute=compute)


def _require_bounded(objective: Objective, problem: Problem) -> None:
    """Sends means far away and watches the risks, which serves a user's own procedure as well."""
    within = problem.within
    has_edge = (
        within.bounds_moment(math.inf) if problem.is_prior else within.tallest(problem.n) <= LARGEST_MEAN
    )
    if problem.keeps_far_means or has_edge:
        return
    for probe in _probes(problem):
        power, *rival = _powers(objective, probe)
        count, falls = len(probe.heights), probe.heights[0] < 0
        too_rare = problem.is_prior and within.bounds_moment(power / count)
        if too_rare or power < max(rival, default=0) + _LEAST_POWER:
            continue
        if within.bounds_moment(0) and not problem.is_prior:
            raise InputError(f"The worst means in {within} lie beyond ±{LARGEST_MEAN:g}; give a smaller set.")
        moving = f"one mean {'falls' if falls else 'rises'}"
        if count > 1:
            moving = f"{count:,} means {'fall' if falls else 'rise'}"
        cause = "it does not reject them all, or shrinks them too far"
        if falls and problem.procedure.sides == 1:
            cause = "a one-sided test does not reject a very negative mean"
        elif count == 1:
            cause = "it does not reject that mean, or shrinks it too far"
        ball = f"an LpBall with p of at least {power:g}" if problem.is_prior else "an LpBall"
        signs = ', or signs="positive" for means of at least 0' if falls else ""
        raise InputError(
            f"The worst case is unbounded: the risk of {problem.procedure} grows without end as {moving}, "
            f"since {cause}. Give within= a Box or {ball}{signs}."
        )
