"""The built-in space of models: fixed means or an iid prior, within a set."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxfdr.analytic.figures import needs_losses_alone
from jaxfdr.procedures.base import Form
from jaxfdr.search import moves
from jaxfdr.search.growth import require_bounded
from jaxfdr.search.objective import CAREFUL, Objective
from jaxfdr.search.problem import Candidate, Problem
from jaxfdr.search.space import Space
from jaxfdr.search.stream_moves import StreamMoves


class MeanSpace(Space):
    """Its points are `Candidate`s."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def member(self, point: Candidate) -> Any:
        return self.problem.model(point)

    def starts(self) -> list[list[Candidate]]:
        return moves.starts(self.problem)

    def projected(self, point: Candidate) -> Candidate:
        return self.problem.feasible(point)

    def neighbours(self, point: Candidate, step: float, rng: np.random.Generator) -> Iterable[Candidate]:
        return moves.neighbours(self.problem, point, step, rng)

    def leaps(self, objective: Objective, point: Candidate) -> StreamMoves | None:
        problem = self.problem
        is_plain = not problem.is_prior and problem.versus is None and needs_losses_alone(problem.metric)
        recipes: Any = (
            is_plain and problem.procedure.form is Form.WEALTH_CHAIN and objective.recipes(point, CAREFUL)
        )
        return StreamMoves(objective, problem, recipes[0].grid) if recipes else None

    def polished(self, objective: Objective, points: list[Candidate], optimizer: Any) -> list[Candidate]:
        from jaxfdr.search.ascent import ascend  # optax is slow to import

        return (
            ascend(objective, self.problem, points, optimizer) if needs_losses_alone(objective.metric) else []
        )


def objective_of(problem: Problem, seed: int) -> Objective:
    """The problem's metric over its space, or a refusal if that has no largest value."""
    space = problem.over if isinstance(problem.over, Space) else MeanSpace(problem)
    objective = Objective(
        problem.metric, space, problem.procedure, problem.versus, seed, problem.engine == "auto"
    )
    if space is not problem.over and problem.metric.numerator == "loss":
        require_bounded(objective, problem)
    return objective
