"""`worst_case`, and its result."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.analytic.evaluation import exact_risks
from jaxfdr.analytic.feasible import contest_rows, process_for, signs_note
from jaxfdr.analytic.refine import error_note
from jaxfdr.errors import InputError
from jaxfdr.metrics import Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Noise
from jaxfdr.models.priors import Prior
from jaxfdr.models.sets import Constraint
from jaxfdr.montecarlo.simulation import Setup
from jaxfdr.procedures.base import Procedure
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed, shorten
from jaxfdr.search.bounds import adaptive_value, upper_bound
from jaxfdr.search.climb import Climb, climbs
from jaxfdr.search.judge import Judge
from jaxfdr.search.problem import Candidate, Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_LISTED = 1_000_000
_FRESH_TESTS = 1 << 29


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
            return self.model.height * (np.arange(self.model.n) < self.model.count)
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
        lists = {k: getattr(self, k).tolist() for k in ("means", "atoms", "weights") if hasattr(self, k)}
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
            spikes = ", ".join(f"{self.means[k]:.3f} at {k}" for k in at[:8]) + ", ..." * (len(at) > 8)
            heading = f"{len(at)} of {self.model.n} means are non-zero: {spikes}"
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
    `optimizer` is any optax optimiser. Means are searched at 0 and above.
    """
    problem = Problem.checked(procedure, n, over, within, objective, versus, noise, engine)
    starts, seed = checks.whole("starts", starts, "[1, 24]"), checks.seed(seed)
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError("optimizer must be an optax optimiser such as optax.adam(0.01).")
    with jax.enable_x64(True), progress_bar("Searching", 1, progress) as report:
        if over == "adaptive":
            return adaptive_worst_case(problem)
        return searched_worst_case(
            problem, climbs(Judge(problem, search_seed(seed)), starts, optimizer, seed, report), seed
        )


def search_seed(seed: int) -> int:
    """A seed that no caller can give, so that the draws that choose a winner never evaluate it."""
    return (1 << 128) + seed


def adaptive_worst_case(problem: Problem) -> WorstCase:
    """The exact worst case over all mean processes."""
    adversary, settled, direction = adaptive_value(problem, 1e-3)
    model, point = process_for(adversary, direction, 1e-3)
    names, values, errors = [*adversary.names[::-1]], [*point.values[:0:-1]], [*point.errors[:0:-1]]
    if problem.objective == "inflation":
        names, values, errors = (
            ["inflation", *names],
            [settled.values[0], *values],
            [settled.errors[0], *errors],
        )
    rows = tuple(row._replace(model=repr(model)) for row in contest_rows(adversary, names, values, errors))
    note = f"The worst of all processes of means{signs_note(problem.procedures)}; {error_note(settled.met)}"
    return WorstCase(rows, note, model, rows[0].high, ())


def searched_worst_case(problem: Problem, found: list[Climb], seed: int) -> WorstCase:
    """The winner, evaluated afresh."""
    model = problem.model(winner := found[0].candidate)
    if isinstance(model, Prior):
        model = dataclasses.replace(
            model, atoms=model.atoms[model.weights > 0], weights=model.weights[model.weights > 0]
        )
    rows, method = _evaluate(problem, model, winner, seed)
    ends, bound = np.array([climb.history[-1] for climb in found]), upper_bound(problem)
    signs = signs_note(problem.procedures)
    scope = f" over means{signs}" if signs else ""
    ceiling = "" if bound is None else f", which is at most {bound:.6g}"
    note = (
        f"A lower bound on the worst case{scope}{ceiling}. "
        f"{np.sum(ends >= 0.99 * ends[0])} of {len(ends)} starts ended within 1% of it.\n{method}"
    )
    return WorstCase(rows, note, model, bound, tuple(np.array(climb.history) for climb in found))


def _evaluate(problem: Problem, model: Model, winner: Candidate, seed: int) -> tuple[tuple[Row, ...], str]:
    labels, oracle = (repr(model), repr(problem.procedure)), winner.counts @ np.minimum(winner.heights**2, 1)
    settled = exact_risks(model, problem.procedures) if problem.engine == "auto" else None
    if settled is not None:
        risks, errors = np.append(settled.values, oracle), np.append(settled.errors, 0)
        ratio = (1 + risks[0]) / (1 + risks[1])
        rows = [bracketed(*labels, "inflation", ratio, (errors[0] + ratio * errors[1]) / (1 + risks[1]))]
        rows += [
            bracketed(*labels, "risk", risks[0], errors[0]),
            bracketed(*labels, "versus_risk", risks[1], errors[1]),
        ]
        method = f"Evaluated exactly; {error_note(settled.met)}"
    else:
        setup = Setup.of(model, problem.procedures, Scoring(), "auto", (), 1 << 20)
        fresh = setup.run(min(max(_FRESH_TESTS // setup.plan.tests, 256), 1 << 21), seed, lambda _: None)
        inflation = fresh.get("inflation", 0) if problem.versus is None else fresh.risk_ratio(0, 1)
        rows = [
            inflation,
            fresh.get("risk", 0),
            fresh.get("risk", -1)._replace(procedure=labels[1], metric="versus_risk"),
        ]
        method = f"Evaluated on fresh draws: {fresh.note}"
    if problem.versus is None:
        rows[2] = bracketed(*labels, "oracle_risk", oracle, 0)
    return tuple(sorted(rows, key=lambda row: row.metric != problem.objective)), method
