"""Descends a worst case: against every process by gradients, or against the worst models found so far."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.bellman import BellmanProblem, policy_totals
from jaxfdr.analytic.wealth_grid import WORKING_SIZE, make_grid
from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import current_memo
from jaxfdr.search.bounds import bounded_adversary
from jaxfdr.search.climb import Climb, climbs, ranked
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import CAREFUL, Objective
from jaxfdr.search.parameters import Parameters
from jaxfdr.search.problem import Problem
from jaxfdr.search.space import Space

_STEPS = 200
_EXACT_ROUNDS, _SIMULATED_ROUNDS = 16, 8
_STARTS_PER_ROUND = 2
# The least relative gain that is worth another round.
_EXACT_GAIN, _SIMULATED_GAIN = 2e-5, 5e-3
_OUT_OF_RANGE = 1e300


class Iterate(NamedTuple):
    """A point of the space, its worst case, and the climbs that found that if it was searched for."""

    point: Any
    worst: float
    found: list[Climb]


def against_processes(
    problem: Problem, space: Parameters, optimizer: Any, report: Callable[[float], None]
) -> list[Iterate]:
    """Descends the exact adaptive value. By the envelope theorem its gradient holds the adversary still."""
    import optax

    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.2, _STEPS), b2=0.95)
    is_ratio = problem.metric.name == "inflation"

    @jax.jit
    @jax.value_and_grad
    def value(point: Array, bellman: BellmanProblem, policy: Array) -> Array:
        grid = make_grid(space.traced(point), jnp.log(bellman.rule.wealth))
        x, y = policy_totals(eqx.tree_at(lambda each: each.rule, bellman, grid), policy)
        return (1 + y) / (1 + x) if is_ratio else y

    def value_and_slope(point: Array, adversary: Adversary, guess: float) -> Array:
        ratio = adversary.ratio_on(WORKING_SIZE, guess, 1e-4).value if is_ratio else 0.0
        policy = adversary.policy((-ratio, 1), WORKING_SIZE)
        return jnp.hstack(value(point, adversary.bellman(WORKING_SIZE), policy))

    memo = current_memo()
    update = jax.jit(optimizer.update)
    point = jnp.asarray(space.start)
    state = optimizer.init(point)
    worst = 1.0
    iterates: list[Iterate] = []
    for _ in range(_STEPS):
        try:
            adversary = bounded_adversary(problem.with_procedure(space.member(point)))
        except InputError:
            if not iterates:
                raise
            break  # the descent has reached the edge of a parameter's range
        compute = functools.partial(value_and_slope, point, adversary, worst)
        worst, *slope = memo.recall(("descent", np.asarray(point)), compute)
        iterates.append(Iterate(point, worst, []))
        # The slope of the log, so that one rate suits a risk of any size.
        updates, state = update(np.array(slope) / worst, state, point)
        point = optax.apply_updates(point, updates)
        report(1 / _STEPS)
    return iterates


def _minimum_near(function: Callable[[np.ndarray], float], centre: np.ndarray, exact: bool) -> Any:
    """By Nelder and Mead's method, as a maximum of risks has kinks. It keeps within 1 of `centre`."""
    from scipy.optimize import minimize

    options = {
        "initial_simplex": np.vstack([centre, centre + 0.2 * np.eye(len(centre))]),
        "xatol": 1e-4 if exact else 1e-2,
        "fatol": np.inf,
        "maxfev": 60 * len(centre),
    }
    bounds = [(each - 1, each + 1) for each in centre]
    return minimize(function, centre, method="Nelder-Mead", bounds=bounds, options=options)


def against_models(
    problem: Problem, space: Space, seed: int, report: Callable[[float], None]
) -> list[Iterate]:
    """Searches for a worst model, tunes against all those found so far, and repeats until the two agree."""
    worst_points: list[Any] = []

    def objective_at(point: np.ndarray) -> Objective:
        return objective_of(problem.with_procedure(space.member(space.projected(point))), seed)

    def worst_known(point: np.ndarray) -> float:
        try:
            return objective_at(point).scores(worst_points, CAREFUL).max()
        except InputError:
            return _OUT_OF_RANGE

    point = space.projected(next(iter(space.starts()))[0])
    iterates = []
    for done in range(1, _EXACT_ROUNDS + 1):
        objective = objective_at(point)
        found = climbs(objective, _STARTS_PER_ROUND, lambda share: report(share / _SIMULATED_ROUNDS))
        found = ranked(objective, [*found, *(Climb(each, []) for each in objective.space.proposals(None))])
        iterates.append(Iterate(point, found[0].score, found))
        worst_points.append(found[0].point)
        exact = objective.is_exact(worst_points[-1])
        best = best_iterate(iterates)
        proposal = _minimum_near(worst_known, best.point, exact)
        agreed = proposal.fun > best.worst - abs(best.worst) * (_EXACT_GAIN if exact else _SIMULATED_GAIN)
        if agreed or (done == _SIMULATED_ROUNDS and not exact):
            break
        point = proposal.x
    return iterates


def best_iterate(iterates: list[Iterate]) -> Iterate:
    return iterates[np.nanargmin([each.worst for each in iterates])]
