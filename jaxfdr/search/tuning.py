"""`tune`: the parameters that make a procedure's worst case least bad."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.bellman import BellmanProblem, policy_totals
from jaxfdr.analytic.wealth_grid import WORKING_SIZE, make_grid
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import current_memo
from jaxfdr.core.metrics import Metric
from jaxfdr.core.results import Result
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.noise import Noise
from jaxfdr.models.sets import Constraint
from jaxfdr.procedures.base import Procedure
from jaxfdr.search.bounds import bounded_adversary
from jaxfdr.search.climb import Climb, climbs, ranked
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import CAREFUL, Objective
from jaxfdr.search.parameters import Parameters
from jaxfdr.search.problem import Problem
from jaxfdr.search.space import Space
from jaxfdr.search.worst import WorstCase, adaptive_worst_case, require_optimizer, searched_worst_case

_STEPS = 200
_EXACT_ROUNDS, _SIMULATED_ROUNDS = 16, 8
_STARTS_PER_ROUND = 2
# The least relative gain that is worth another round.
_EXACT_GAIN, _SIMULATED_GAIN = 2e-5, 5e-3
_OUT_OF_RANGE = 1e300


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """The tuned `procedure`, its `worst` case, and the worst case of each iterate in `history`."""

    procedure: Procedure
    worst: WorstCase
    history: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        own = {"procedure": repr(self.procedure), "history": self.history.tolist()}
        return self.worst.to_dict() | super().to_dict() | own


class _Iterate(NamedTuple):
    """A point of the space, its worst case, and the climbs that found that if it was searched for."""

    point: Any
    worst: float
    found: list[Climb]


def _against_processes(
    problem: Problem, space: Parameters, optimizer: Any, report: Callable[[float], None]
) -> list[_Iterate]:
    """Descends the exact adaptive value. By the envelope theorem its gradient holds the adversary still."""
    import optax

    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.2, _STEPS), b2=0.95)
    is_ratio = problem.metric.name == "inflation"

    @jax.jit
    @jax.value_and_grad
    def value(point: Array, bellman: BellmanProblem, ends: Array, policy: Array) -> Array:
        grid = make_grid(space.traced(point), ends, WORKING_SIZE)
        x, y = policy_totals(eqx.tree_at(lambda each: each.rule, bellman, grid), policy)
        return (1 + y) / (1 + x) if is_ratio else y

    def value_and_slope(point: Array, adversary: Adversary, guess: float) -> Array:
        ratio = adversary.ratio_on(WORKING_SIZE, guess, 1e-4).value if is_ratio else 0.0
        policy = adversary.policy((-ratio, 1), WORKING_SIZE)
        return jnp.hstack(value(point, adversary.bellman(WORKING_SIZE), adversary.ranges[0], policy))

    memo = current_memo()
    update = jax.jit(optimizer.update)
    point = jnp.asarray(space.start)
    state = optimizer.init(point)
    worst = 1.0
    iterates: list[_Iterate] = []
    for _ in range(_STEPS):
        try:
            adversary = bounded_adversary(problem.with_procedure(space.member(point)))
        except InputError:
            if not iterates:
                raise
            break  # the descent has reached the edge of a parameter's range
        compute = functools.partial(value_and_slope, point, adversary, worst)
        worst, *slope = memo.recall(("descent", np.asarray(point)), compute)
        iterates.append(_Iterate(point, worst, []))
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


def _against_models(
    problem: Problem, space: Space, seed: int, report: Callable[[float], None]
) -> list[_Iterate]:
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
        found = ranked(objective, found)
        iterates.append(_Iterate(point, found[0].score, found))
        worst_points.append(found[0].point)
        exact = objective.is_exact(worst_points[-1])
        best = _best(iterates)
        proposal = _minimum_near(worst_known, best.point, exact)
        agreed = proposal.fun > best.worst - abs(best.worst) * (_EXACT_GAIN if exact else _SIMULATED_GAIN)
        if agreed or (done == _SIMULATED_ROUNDS and not exact):
            break
        point = proposal.x
    return iterates


def _best(iterates: list[_Iterate]) -> _Iterate:
    return iterates[np.nanargmin([each.worst for each in iterates])]


def tune(
    procedure: Procedure,
    n: float,
    parameters: Sequence[str] | str | Space | None = None,
    *,
    over: str | Space | None = None,
    within: Constraint | None = None,
    signs: str = "both",
    objective: str | Metric = "inflation",
    versus: Procedure | None = None,
    noise: Noise | None = None,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> Tuning:
    """Minimises the worst case over the named `parameters`, starting from their values in `procedure`.

    The default is its main one: psi, shares, q, alpha or t, or else w0 and omega; or give a `Space`
    of procedures. `over` is by default "adaptive" where that exists, and otherwise "means".
    The rest is as in `worst_case`.
    """
    over = over or ("means" if isinstance(parameters, Space) else None)
    if over == "adaptive" and isinstance(parameters, Space):
        raise InputError("Tuning against every process needs named parameters, for their gradient.")
    problem = Problem(procedure, n, over, within, objective, versus, noise, "auto", signs)
    seed = checks.seed(seed)
    require_optimizer(optimizer)
    with jax.enable_x64(True), progress_bar("Tuning", 1, progress) as report:
        space = parameters if isinstance(parameters, Space) else Parameters(procedure, parameters)
        if problem.over == "adaptive" and isinstance(space, Parameters):
            iterates = _against_processes(problem, space, optimizer, report)
        else:
            iterates = _against_models(problem, space, seed, report)
        best = _best(iterates)
        tuned = problem.with_procedure(space.member(space.projected(best.point)))
        is_adaptive = problem.over == "adaptive"
        worst = adaptive_worst_case(tuned) if is_adaptive else searched_worst_case(tuned, best.found, seed)
    note = f"A local optimum. Its worst case:\n{worst.note}"
    rows = tuple(row.qualified("tuned to a local optimum") for row in worst.rows)
    return Tuning(rows, note, tuned.procedure, worst, np.array([each.worst for each in iterates]))
