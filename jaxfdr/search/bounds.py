"""Upper bounds on a worst case, where the procedure's form gives one."""

import contextvars
import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxfdr.analytic.adversary import Adversary, Extreme, fixed_test
from jaxfdr.analytic.refine import Refined
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.numerics.gaussian import testimator
from jaxfdr.numerics.runtime import in_float64
from jaxfdr.procedures.base import Form
from jaxfdr.search.minimax import priced
from jaxfdr.search.problem import RISK_METRICS, Problem, oracle_risks

ADAPTIVE_TOLERANCE = 1e-3
_PAST_CUTOFF = 10  # where a risk has reached its limit
_PAST_BALL = 1e3  # times the largest fixed mean: an atom's worth to a prior has reached its limit
_FARTHEST = 1e12
_GRID_MARGIN = 1e-5  # for a peak between two heights


def bounded_adversary(problem: Problem) -> Adversary:
    """The problem's adversary, or a refusal if it can raise the objective without end."""
    adversary = Adversary(problem.procedure, problem.n, problem.versus, signs=problem.signs)
    # A risk that grows as mean² bounds the ratio only if the rival's does so too.
    adversary.require_bounded("The worst case", (-1, 1))
    return adversary


def adaptive_value(adversary: Adversary, metric: Metric) -> Refined:
    """The largest risk or inflation over all mean processes, and the (X, Y) that reaches it."""
    if metric.name == "risk":
        return adversary.support((0, 1), lambda found: Extreme(ADAPTIVE_TOLERANCE * found.value))
    return adversary.largest_ratio(ADAPTIVE_TOLERANCE)


def upper_bound(problem: Problem) -> float | None:
    """A value that no fixed means and no prior in the set can exceed, or None."""
    has_bound = problem.metric.name in RISK_METRICS and isinstance(problem.over, str)
    has_bound &= problem.dependence == "none" and not problem.least
    if not (problem.allows_exact and has_bound and all(each.has_known_risk for each in problem.procedures)):
        return None
    if all(each.form is Form.SINGLE_STEP for each in problem.procedures):
        return _best_prior_value(problem)
    try:
        refined = adaptive_value(bounded_adversary(problem), problem.metric)
    except InputError:
        return None
    return float(refined.values[0] + refined.errors[0])


def bound_meanwhile(problem: Problem, pool: ThreadPoolExecutor) -> Future[float | None]:
    """Starts `upper_bound` beside a search, which leaves a core idle whenever it compiles."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def compute() -> float | None:
        with in_float64(device):
            return upper_bound(problem)

    return pool.submit(contextvars.copy_context().run, compute)


def _best_prior_value(problem: Problem) -> float | None:
    """A single-step risk is linear in the prior, and fixed means are a prior too. Duality bounds both."""
    n = problem.n
    within = problem.within
    tests = [fixed_test(with_array_leaves(each), np.float64(n)) for each in problem.procedures]
    top = max(0, *(float(test.cutoff) for test in tests)) + _PAST_CUTOFF
    if within.bounds_moment(math.inf):
        top = min(top, within.tallest(n))
    # A ball's cost is steep near 0, and the oracle's risk has a kink at 1.
    heights = np.concatenate(
        [np.linspace(0, top, 20_000), np.geomspace(1e-12 * top, top, 4000), [min(1, top)]]
    )
    budget = within.budget(n)
    if problem.signed:
        # A one-sided risk grows all the way to the edge of the set. A prior in a ball has no edge.
        reach = within.tallest(n)
        if problem.is_prior and not within.bounds_moment(math.inf):
            if not (np.isfinite(budget) or problem.keeps_far_means or problem.versus):
                return None
            reach = _PAST_BALL * max(reach, top)
        far = np.geomspace(min(top, reach), min(reach, _FARTHEST), 100_000)
        heights = np.concatenate([heights, -heights[heights <= reach], -far])
    risks = [
        np.asarray(testimator(heights, test.cutoff, procedure.sides, test.shrinkage)[1])
        for test, procedure in zip(tests, problem.procedures, strict=True)
    ]
    expected: Any = {
        "loss": n * risks[0],
        "oracle_loss": n * (oracle_risks(heights) if problem.versus is None else risks[1]),
    }
    above, below = problem.metric.above + expected["loss"], np.asarray(problem.metric.divisor(expected))
    excess = within.cost(abs(heights)) - budget if np.isfinite(budget) else np.zeros_like(heights)
    return float(priced(above, below, excess).max() * (1 + _GRID_MARGIN))
