"""`worst_case` and `maximize`."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxfdr.analytic.refine import error_note
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.core.results import bracketed
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.noise import Noise
from jaxfdr.models.sets import Constraint
from jaxfdr.procedures.base import Procedure
from jaxfdr.search.bounds import (
    ADAPTIVE_TOLERANCE,
    adaptive_value,
    bound_meanwhile,
    bounded_adversary,
    upper_bound,
)
from jaxfdr.search.climb import Climb, search
from jaxfdr.search.feasible import NEAR_TIE, process_for, signs_note
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import Objective
from jaxfdr.search.outcome import WorstCase, winner
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate, Problem
from jaxfdr.search.space import Space
from jaxfdr.search.wording import counted, figure_words, metric_words, model_words


def worst_case(
    procedure: Procedure,
    n: float,
    *,
    over: str | Space = "means",
    within: Constraint | None = None,
    signs: str = "both",
    objective: str | Metric = "inflation",
    versus: Procedure | None = None,
    noise: Noise | None = None,
    dependence: str = "none",
    signal: float | None = None,
    least: bool | None = None,
    engine: str = "auto",
    starts: int = 4,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> WorstCase:
    """Searches for the model of n tests under which `procedure` does worst.

    `objective` is a metric: its name, a `Metric` or your function. The worst value is the largest, but the
    least for power; `least` overrides that. With `versus`, that procedure takes the oracle's place in the
    inflation. `over` is "means", "groups", "prior", for alpha-investing "adaptive", or a `Space` of models.
    `dependence` is "none", or "equicorrelated" or "factor" to search the correlations too, whereas `noise`
    fixes them. `signal` fixes the size of every non-zero mean, and `signs="positive"` keeps to means of at
    least 0. `engine="simulation"` switches exact risks off. `optimizer` is any optax optimiser.
    """
    problem = Problem(
        procedure, n, over, within, objective, versus, noise, engine, signs, dependence, signal, least
    )
    starts = checks.whole("starts", starts, "[1, 24]")
    seed = checks.seed(seed)
    require_optimizer(optimizer)
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        if problem.over == "adaptive":
            return adaptive_worst_case(problem)
        scored = objective_of(problem, seed)
        with ThreadPoolExecutor(1) as pool:
            bound = bound_meanwhile(problem, pool)
            found = search(scored, starts, optimizer, report)
        return searched_worst_case(problem, found, seed, bound)


def maximize(
    objective: str | Metric, over: Space, given: Any, *, starts: int = 4, seed: int = 0, progress: bool = True
) -> WorstCase:
    """The member of a space at which a metric is largest: a model for a `given` procedure, or the reverse."""
    space = checks.instance("over", over, Space, "a Space")
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        scored = Objective(require_metric(objective), space, given, seed=checks.seed(seed))
        found = search(scored, checks.whole("starts", starts, "[1, 24]"), None, report)
        return winner(scored, found, "largest value", None)


def require_optimizer(optimizer: Any) -> None:
    """Refuses all but an optax optimiser, or None for the default."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError("optimizer must be an optax optimiser such as optax.adam(0.01).")


def _scope(problem: Problem) -> str:
    signs = signs_note(problem.signs)
    return f" over means{signs}" if signs else ""


def adaptive_worst_case(problem: Problem) -> WorstCase:
    """The exact worst case over all mean processes."""
    adversary = bounded_adversary(problem)
    refined = adaptive_value(adversary, problem.metric)
    direction = np.array([0 if problem.metric.name == "risk" else -refined.values[0], 1.0])
    model, reached = process_for(adversary, direction, refined.values[1:], refined.size, ADAPTIVE_TOLERANCE)
    labels = repr(model), repr(problem.procedure)
    worst = bracketed(*labels, problem.metric.name, refined.values[0], refined.errors[0], refined.met)
    rows = [worst.qualified(f"the worst case{_scope(problem)}")]
    for name, value, error in [*zip(adversary.names, reached.values, reached.errors, strict=True)][::-1]:
        if name != problem.metric.name:
            rows.append(bracketed(*labels, name, value, error, reached.met).qualified(NEAR_TIE))
    met = refined.met and reached.met
    note = f"The worst of all processes of means{signs_note(problem.signs)}; {error_note(met)}"
    rival = "" if problem.versus is None else f" against {problem.versus}"
    answer = (
        f"The largest {metric_words(worst.metric)}{rival} of {problem.procedure} on "
        f"{counted(problem.n, 'test')} is {figure_words(worst)}. It occurs under this process:\n"
        + model_words(model)
    )
    return WorstCase(tuple(rows), note, model, problem.procedure, rows[0].high, (), answer=answer)


def searched_worst_case(
    problem: Problem, found: list[Climb], seed: int, bound: Future[float | None] | None = None
) -> WorstCase:
    """The result of a search for a problem's worst model. `bound` is its upper bound, if that was begun."""
    spikes = len(found[0].point.heights) if problem.over == "means" else 0
    if spikes > 0.9 * LONGEST_VECTOR and problem.most_spikes > LONGEST_VECTOR:
        raise InputError(f"The worst means have over {LONGEST_VECTOR:,} spikes; search over priors instead.")
    if problem.is_prior:  # its idle atoms go
        heights, counts, _ = found[0].point
        used = Candidate(heights[counts > 0], counts[counts > 0], None)
        found = [found[0]._replace(point=used), *found[1:]]
    limit = bound.result() if bound else upper_bound(problem)
    return winner(objective_of(problem, seed), found, f"worst case{_scope(problem)}", limit)
