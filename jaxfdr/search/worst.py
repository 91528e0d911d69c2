"""`worst_case` and `maximize`, and their result."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfdr.analytic.figures import refined_metrics
from jaxfdr.analytic.refine import error_note
from jaxfdr.analytic.wealth_grid import WORKING_SIZE
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.metrics import Metric
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.core.results import Result, bracketed
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.models.noise import Noise
from jaxfdr.models.sets import Constraint
from jaxfdr.planner import plan_exact
from jaxfdr.procedures.base import Procedure
from jaxfdr.search.bounds import ADAPTIVE_TOLERANCE, adaptive_value, bounded_adversary, upper_bound
from jaxfdr.search.climb import Climb, ascended, climbs, ranked
from jaxfdr.search.feasible import NEAR_TIE, process_for, signs_note
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import Objective
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate, Problem
from jaxfdr.search.space import Space

LONGEST_LISTED = 1_000_000
_SHOWN_SPIKES = 8
_TOLERANCE = 1e-4
_BESIDE = ("inflation", "risk", "oracle_risk")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Result):
    """The worst model found, which `simulate` accepts. The first row is the objective.

    Unless the search was adaptive, that value is a lower bound on the true worst case. `upper_bound` is
    None where none is known. `histories` holds each start's best score round by round, the winner first.
    """

    model: Any
    procedure: Procedure
    upper_bound: float | None
    histories: tuple[np.ndarray, ...]

    @property
    def value(self) -> float:
        return self.rows[0].estimate

    @property
    def means(self) -> np.ndarray:
        """The worst fixed means, in order."""
        model = self._model_with(self.model.mean_law is MeanLaw.GROUPS and self.model.n <= LONGEST_LISTED)
        with jax.enable_x64(True):
            return np.asarray(model.law_in_order(model.n).atoms)[:, 0] * model.sigma

    @property
    def atoms(self) -> np.ndarray:
        """The atoms of the worst prior, 0 included."""
        return self._model_with(self.model.mean_law is MeanLaw.IID).marginal()[0]

    @property
    def weights(self) -> np.ndarray:
        return self._model_with(self.model.mean_law is MeanLaw.IID).marginal()[1] / self.model.n

    def _model_with(self, has_them: bool) -> Any:
        if not has_them or self.model.is_interactive:
            raise AttributeError(f"The worst case is {shorten(repr(self.model))}; read it from .model.")
        return self.model

    def to_dict(self) -> dict[str, Any]:
        names = [name for name in ("means", "atoms", "weights") if hasattr(self, name)]
        lists = {name: getattr(self, name).tolist() for name in names}
        starts = [float(history[-1]) for history in self.histories]
        return super().to_dict() | lists | {"upper_bound": self.upper_bound, "starts": starts}

    def __repr__(self) -> str:
        heading, *rest = super().__repr__().splitlines()
        if hasattr(self, "means") and self.model.is_shared():
            at = np.flatnonzero(self.means)
            spikes = [f"{self.means[k]:.3f} at {k}" for k in at[:_SHOWN_SPIKES]]
            if len(at) > _SHOWN_SPIKES:
                spikes.append("...")
            heading = f"{len(at)} of {self.model.n} means are non-zero: {', '.join(spikes)}".rstrip(": ")
        elif hasattr(self, "atoms") and len(self.atoms) <= _SHOWN_SPIKES:
            pairs = zip(self.atoms, self.weights, strict=True)
            heading = "Prior: " + ", ".join(f"{weight:.4g} at {atom:.4g}" for atom, weight in pairs)
        return "\n".join([heading, *rest])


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
    engine: str = "auto",
    starts: int = 4,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> WorstCase:
    """Searches for the model of n tests under which `procedure` does worst.

    `over` is "means", "prior", for alpha-investing "adaptive", or a `Space` of models. `objective` is a
    `Metric` or its name; with `versus`, that procedure takes the oracle's place in the inflation.
    `engine="simulation"` switches exact risks off. `optimizer` is any optax optimiser.
    `signs="positive"` keeps to means of at least 0.
    """
    problem = Problem(procedure, n, over, within, objective, versus, noise, engine, signs)
    starts = checks.whole("starts", starts, "[1, 24]")
    seed = checks.seed(seed)
    require_optimizer(optimizer)
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        if problem.over == "adaptive":
            return adaptive_worst_case(problem)
        found = _search(objective_of(problem, seed), starts, optimizer, report)
        return searched_worst_case(problem, found, seed)


def maximize(
    objective: str | Metric, over: Space, given: Any, *, starts: int = 4, seed: int = 0, progress: bool = True
) -> WorstCase:
    """The member of a space at which a metric is largest: a model for a `given` procedure, or the reverse."""
    space = checks.instance("over", over, Space, "a Space")
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        scored = Objective(require_metric(objective), space, given, seed=checks.seed(seed))
        found = _search(scored, checks.whole("starts", starts, "[1, 24]"), None, report)
        return _winner(scored, found, "largest value", None)


def _search(
    objective: Objective, starts: int, optimizer: Any, report: Callable[[float], None]
) -> list[Climb]:
    found = climbs(objective, starts, lambda share: report(0.8 * share))
    found = ranked(objective, ascended(objective, found, optimizer))
    report(0.2)
    return found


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
    return WorstCase(tuple(rows), note, model, problem.procedure, rows[0].high, ())


def searched_worst_case(problem: Problem, found: list[Climb], seed: int) -> WorstCase:
    """The result of a search for a problem's worst model."""
    spikes = len(found[0].point.heights) if problem.over == "means" else 0
    if spikes > 0.9 * LONGEST_VECTOR and problem.most_spikes > LONGEST_VECTOR:
        raise InputError(f"The worst means have over {LONGEST_VECTOR:,} spikes; search over priors instead.")
    if problem.is_prior:  # its idle atoms go
        heights, counts, _ = found[0].point
        used = Candidate(heights[counts > 0], counts[counts > 0], None)
        found = [found[0]._replace(point=used), *found[1:]]
    return _winner(objective_of(problem, seed), found, f"worst case{_scope(problem)}", upper_bound(problem))


def _winner(objective: Objective, found: list[Climb], what: str, bound: float | None) -> WorstCase:
    """The best of the climbs, evaluated afresh."""
    model, procedures = objective.setting(found[0].point)
    names = tuple(dict.fromkeys([objective.metric.name, *(_BESIDE if model.has_loss else ())]))
    evaluated = _computed(objective, model, procedures, names) or _simulated(objective, found[0].point, names)
    first, *others = evaluated.rows
    rows = (
        first.qualified(f"lower bound on the {what}"),
        *(row.qualified("under the worst model found") for row in others),
    )
    ceiling = "" if bound is None else f", which is at most {bound:.6g}"
    agreeing = sum(found[0].score - climb.score <= 0.01 * abs(found[0].score) for climb in found)
    note = f"A lower bound on the {what}{ceiling}. "
    note += f"{agreeing} of {len(found)} starts ended within 1% of it.\n{evaluated.note}"
    histories = tuple(np.array(climb.history) for climb in found)
    return WorstCase(rows, note, model, procedures[0], bound, histories, why=evaluated.why)


def _computed(
    objective: Objective, model: Any, procedures: list[Any], names: tuple[str, ...]
) -> Result | None:
    """The named metrics, or None if they have no exact form within reach."""
    if not objective.allows_exact:
        return None
    try:
        kinds = [plan_exact(model, each) for each in procedures]
        figures = [
            refined_metrics(kind, model, each, objective.scoring, names, _TOLERANCE, WORKING_SIZE)[0]
            for kind, each in zip(kinds, procedures, strict=True)
        ]
    except InputError:
        return None
    met, labels = all(each.met for each in figures), (repr(model), repr(procedures[0]))
    own, *rival = (
        dict(zip(names, zip(each.values, each.errors, strict=True), strict=True)) for each in figures
    )
    if rival:
        (risk, error), (other, other_error) = own["risk"], rival[0]["risk"]
        unit = model.sigma**2  # a risk is in the model's units, but an inflation in those of sigma
        ratio = objective.value([{"loss": risk / unit}, {"loss": other / unit}])
        own = {
            "inflation": (ratio, (error + ratio * other_error) / (unit + other)),
            "risk": own["risk"],
            "versus_risk": rival[0]["risk"],
        }
    rows = tuple(bracketed(*labels, name, *figure, met) for name, figure in own.items())
    return Result(rows, f"Evaluated exactly; {error_note(met)}", why=f"It is computed by {kinds[0].method}.")


def _simulated(objective: Objective, point: Any, names: tuple[str, ...]) -> Result:
    fresh = objective.fresh(point)
    rows = [fresh.get(name, 0) for name in names]
    if objective.versus is not None:
        rival = fresh.get("risk", 1)._replace(procedure=rows[0].procedure, metric="versus_risk")
        rows = [fresh.risk_ratio(0, 1), fresh.get("risk", 0), rival]
    return Result(tuple(rows), f"Evaluated on fresh draws: {fresh.note}", why=fresh.why)
