"""`worst_case`, and its result."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.analytic.evaluation import exact_risks
from jaxfdr.analytic.feasible import NEAR_TIE, process_for, signs_note
from jaxfdr.analytic.refine import Settled, error_note
from jaxfdr.errors import InputError, shorten
from jaxfdr.metrics import Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Noise
from jaxfdr.models.priors import Prior
from jaxfdr.models.sets import Constraint
from jaxfdr.montecarlo.simulation import Setup
from jaxfdr.procedures.base import Procedure
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed
from jaxfdr.search.bounds import ADAPTIVE_TOLERANCE, adaptive_value, upper_bound
from jaxfdr.search.climb import Climb, ascended, climbs, ranked
from jaxfdr.search.judge import Judge
from jaxfdr.search.problem import Problem, oracle_risks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_LISTED = 1_000_000
_FRESH_TESTS = 1 << 29
_LEAST_FRESH, _MOST_FRESH = 256, 1 << 21  # replicates
_SHOWN_SPIKES = 8


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Result):
    """The worst model found, which `simulate` accepts. The first row is the objective.

    Unless the search was adaptive, that value is a lower bound on the true worst case. `upper_bound` is
    None where none is known. `histories` holds each start's best score round by round, the winner first.
    """

    model: Model
    upper_bound: float | None
    histories: tuple[np.ndarray, ...]

    @property
    def value(self) -> float:
        return self.rows[0].estimate

    @property
    def means(self) -> np.ndarray:
        """The worst fixed means, in order."""
        if isinstance(self.model, Spikes) and self.model.n <= LONGEST_LISTED:
            return np.where(np.arange(self.model.n) < self.model.count, self.model.height, 0)
        return self._part(Means, "values")

    @property
    def atoms(self) -> np.ndarray:
        """The atoms of the worst prior, 0 included."""
        return self._part(Prior, "atoms")

    @property
    def weights(self) -> np.ndarray:
        return self._part(Prior, "weights")

    def _part(self, kind: type, name: str) -> np.ndarray:
        if not isinstance(self.model, kind):
            raise AttributeError(f"The worst case is {shorten(repr(self.model))}; read it from .model.")
        return getattr(self.model, name)

    def to_dict(self) -> dict[str, Any]:
        names = [name for name in ("means", "atoms", "weights") if hasattr(self, name)]
        lists = {name: getattr(self, name).tolist() for name in names}
        starts = [float(history[-1]) for history in self.histories]
        return super().to_dict() | lists | {"upper_bound": self.upper_bound, "starts": starts}

    def plot(self) -> "Figure":
        """The winner and the convergence; for a process, its mean by time and wealth, and one path."""
        from jaxfdr.plots.worst import plot_process, plot_search

        return (plot_process if isinstance(self.model, AdaptiveMeans) else plot_search)(self)

    def __repr__(self) -> str:
        heading, *rest = super().__repr__().splitlines()
        if isinstance(self.model, Means):
            at = np.flatnonzero(self.means)
            spikes = [f"{self.means[k]:.3f} at {k}" for k in at[:_SHOWN_SPIKES]]
            if len(at) > _SHOWN_SPIKES:
                spikes.append("...")
            heading = f"{len(at)} of {self.model.n} means are non-zero: {', '.join(spikes)}"
        elif isinstance(self.model, Prior):
            pairs = zip(self.atoms, self.weights, strict=True)
            heading = "Prior: " + ", ".join(f"{weight:.4g} at {atom:.4g}" for atom, weight in pairs)
        return "\n".join([heading, *rest])


def worst_case(
    procedure: Procedure,
    n: float,
    *,
    over: str = "means",
    within: Constraint | None = None,
    signs: str = "both",
    objective: str = "inflation",
    versus: Procedure | None = None,
    noise: Noise | None = None,
    engine: str = "auto",
    starts: int = 4,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> WorstCase:
    """Searches for the model of n tests under which `procedure` does worst.

    `over` is "means", "prior", or for alpha-investing "adaptive". `objective` is "inflation" or "risk";
    with `versus`, that procedure takes the oracle's place. `engine="simulation"` switches exact risks off.
    `optimizer` is any optax optimiser. `signs="positive"` keeps to means of at least 0.
    """
    problem = Problem.checked(procedure, n, over, within, objective, versus, noise, engine, signs)
    starts = checks.whole("starts", starts, "[1, 24]")
    seed = checks.seed(seed)
    require_optimizer(optimizer)
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        if over == "adaptive":
            return adaptive_worst_case(problem)
        judge = Judge(problem, seed)
        found = climbs(judge, starts, lambda share: report(0.8 * share))
        found = ranked(judge, ascended(judge, found, optimizer))
        report(0.2)
        return searched_worst_case(problem, found, seed)


def require_optimizer(optimizer: Any) -> None:
    """Refuses all but an optax optimiser, or None for the default."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError("optimizer must be an optax optimiser such as optax.adam(0.01).")


def _scope(problem: Problem) -> str:
    signs = signs_note(problem.signs)
    return f" over means{signs}" if signs else ""


def adaptive_worst_case(problem: Problem) -> WorstCase:
    """The exact worst case over all mean processes."""
    adversary, settled, direction = adaptive_value(problem)
    model, reached = process_for(
        adversary, np.array(direction), settled.values[1:], settled.size, ADAPTIVE_TOLERANCE
    )
    labels = repr(model), repr(problem.procedure)
    worst = bracketed(*labels, problem.objective, settled.values[0], settled.errors[0], settled.met)
    rows = [worst.qualified(f"the worst case{_scope(problem)}")]
    for name, value, error in [*zip(adversary.names, reached.values, reached.errors, strict=True)][::-1]:
        if name != problem.objective:
            rows.append(bracketed(*labels, name, value, error, reached.met).qualified(NEAR_TIE))
    met = settled.met and reached.met
    note = f"The worst of all processes of means{signs_note(problem.signs)}; {error_note(met)}"
    return WorstCase(tuple(rows), note, model, rows[0].high, ())


def searched_worst_case(problem: Problem, found: list[Climb], seed: int) -> WorstCase:
    """The winner, evaluated afresh."""
    winner = found[0].candidate
    model = problem.model(winner)
    if isinstance(model, Prior):
        used = model.weights > 0
        model = dataclasses.replace(model, atoms=model.atoms[used], weights=model.weights[used])
    evaluated = _evaluate(problem, model, winner.counts @ oracle_risks(winner.heights), seed)
    bound = upper_bound(problem)
    scope = _scope(problem)
    objective, *others = evaluated.rows
    rows = (
        objective.qualified(f"lower bound on the worst case{scope}"),
        *(row.qualified("under the worst model found") for row in others),
    )
    ceiling = "" if bound is None else f", which is at most {bound:.6g}"
    agreeing = sum(climb.score >= 0.99 * found[0].score for climb in found)
    note = (
        f"A lower bound on the worst case{scope}{ceiling}. "
        f"{agreeing} of {len(found)} starts ended within 1% of it.\n{evaluated.note}"
    )
    return WorstCase(rows, note, model, bound, tuple(np.array(climb.history) for climb in found))


def _evaluate(problem: Problem, model: Model, oracle_risk: float, seed: int) -> Result:
    """The inflation, the risk and the rival's risk, with the objective first."""
    oracle = bracketed(repr(model), repr(problem.procedure), "oracle_risk", oracle_risk, 0)
    risks = exact_risks(model, problem.procedures) if problem.allows_exact else None
    result = _simulated(problem, model, oracle, seed) if risks is None else _computed(problem, risks, oracle)
    return Result(tuple(sorted(result.rows, key=lambda row: row.metric != problem.objective)), result.note)


def _computed(problem: Problem, risks: Settled, oracle: Row) -> Result:
    labels = oracle.model, oracle.procedure
    risk = bracketed(*labels, "risk", risks.values[0], risks.errors[0], risks.met)
    rival, rival_error = oracle, 0.0
    if problem.versus is not None:
        rival_error = risks.errors[1]
        rival = bracketed(*labels, "versus_risk", risks.values[1], rival_error, risks.met)
    ratio = (1 + risk.estimate) / (1 + rival.estimate)
    error = (risks.errors[0] + ratio * rival_error) / (1 + rival.estimate)
    inflation = bracketed(*labels, "inflation", ratio, error, risks.met)
    return Result((inflation, risk, rival), f"Evaluated exactly; {error_note(risks.met)}")


def _simulated(problem: Problem, model: Model, oracle: Row, seed: int) -> Result:
    setup = Setup.of(model, problem.procedures, Scoring(), "auto", (), 1 << 20)
    replicates = min(max(_FRESH_TESTS // setup.plan.tests, _LEAST_FRESH), _MOST_FRESH)
    fresh = setup.run(replicates, seed, lambda _: None)
    if problem.versus is None:
        inflation, rival = fresh.get("inflation", 0), oracle
    else:
        inflation = fresh.risk_ratio(0, 1)
        rival = fresh.get("risk", 1)._replace(procedure=oracle.procedure, metric="versus_risk")
    return Result((inflation, fresh.get("risk", 0), rival), f"Evaluated on fresh draws: {fresh.note}")
