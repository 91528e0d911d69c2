"""Upper bounds on a worst case, where the procedure's form gives one."""

from typing import Any

import numpy as np

from jaxfdr.analytic.adversary import Adversary, fixed_test
from jaxfdr.analytic.refine import Settled
from jaxfdr.errors import InputError
from jaxfdr.gaussian import testimator
from jaxfdr.models.noise import Independent
from jaxfdr.models.sets import Box
from jaxfdr.procedures.selectors import SingleStepRule
from jaxfdr.search.duality import priced
from jaxfdr.search.problem import Problem
from jaxfdr.spec import with_array_leaves

_GRID_MARGIN = 1e-5


def adaptive_value(problem: Problem, tolerance: float) -> tuple[Adversary, Settled, tuple[float, float]]:
    """The worst case over all mean processes, and the direction of the feasible set that it lies in."""
    adversary = Adversary(problem.procedure, problem.n, problem.versus)
    if problem.objective == "risk":
        return adversary, adversary.support((0, 1), lambda v: [tolerance * v[0], np.inf, np.inf]), (0.0, 1.0)
    settled = adversary.largest_ratio(tolerance)
    return adversary, settled, (-float(settled.values[0]), 1.0)


def upper_bound(problem: Problem) -> float | None:
    """A value that no fixed means and no prior in the set can exceed, or None."""
    if type(problem.noise) is not Independent or problem.engine != "auto":
        return None
    if all(isinstance(each, SingleStepRule) for each in problem.procedures):
        return _best_prior_value(problem)
    try:
        settled = adaptive_value(problem, 1e-3)[1]
    except InputError:
        return None
    return float(settled.values[0] + settled.errors[0])


def _best_prior_value(problem: Problem) -> float:
    """A single-step risk is linear in the prior, and fixed means are a prior too. Duality bounds both."""
    n, within = problem.n, problem.within
    tests = [(*fixed_test(with_array_leaves(each), np.float64(n)), each.sides) for each in problem.procedures]
    top = max(float(cutoff) for cutoff, *_ in tests) + 10
    top = min(top, within.bound) if isinstance(within, Box) else top
    heights = np.concatenate(
        [np.linspace(0, top, 20_000), np.geomspace(1e-12 * top, top, 4000), [min(1, top)]]
    )
    risks: list[Any] = [
        np.asarray(testimator(heights, cutoff, sides, shrink)[1]) for cutoff, shrink, sides in tests
    ]
    rival = risks[1] if problem.versus is not None else np.minimum(heights**2, 1)
    above, below = (
        (n * risks[0], np.ones(1)) if problem.objective == "risk" else (1 + n * risks[0], 1 + n * rival)
    )
    excess = (
        within.cost(heights) - within.budget(n) if np.isfinite(within.budget(n)) else np.zeros_like(heights)
    )
    return float(priced(above, below, excess).max() * (1 + _GRID_MARGIN))
