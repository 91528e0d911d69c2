"""The result of a search, and the evaluation of its winner."""

import dataclasses
from typing import Any

import numpy as np

from jaxfdr.analytic.figures import refined_metrics
from jaxfdr.analytic.refine import error_note
from jaxfdr.analytic.wealth_grid import WORKING_SIZE
from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.metrics import Metric
from jaxfdr.core.results import Result, bracketed
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.models.priors import Prior
from jaxfdr.planner import plan_exact
from jaxfdr.procedures.base import Procedure
from jaxfdr.search.climb import Climb
from jaxfdr.search.objective import Objective
from jaxfdr.search.wording import counted, figure_words, listed_means, metric_words, model_words, paragraph

_TOLERANCE = 1e-4
_BESIDE = ("inflation", "risk", "oracle_risk")
_DIRECTIONS = {1: ("a", "lower", "largest", "larger"), -1: ("an", "upper", "least", "smaller")}
_BESIDE_A_RATE = ("fdr", "fwer", "rejections")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Explained(Result):
    """A result that opens with its `answer` in words. The `note` says how sure that is."""

    answer: str = dataclasses.field(default="", kw_only=True)

    def _opening(self) -> list[str]:
        return [paragraph(self.answer), "", paragraph(self.note)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"answer": self.answer}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Explained):
    """The worst model found, which `simulate` accepts. The first row is the objective.

    Unless the search was adaptive, the true worst case may be worse still. `upper_bound` is None where
    none is known. `histories` holds each start's best value round by round, the winner first.
    """

    model: Any
    procedure: Procedure
    upper_bound: float | None
    histories: tuple[np.ndarray, ...]

    @property
    def value(self) -> float:
        """The worst value of the objective that was found."""
        return self.rows[0].estimate

    @property
    def means(self) -> np.ndarray:
        """The worst fixed means, in order."""
        means = listed_means(self.model)
        self._model_with(means is not None)
        return np.asarray(means)

    @property
    def atoms(self) -> np.ndarray:
        """The atoms of the worst prior, 0 included."""
        return self._model_with(self.model.mean_law is MeanLaw.IID).marginal()[0]

    @property
    def weights(self) -> np.ndarray:
        """The chance of each atom of the worst prior."""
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


def winner(objective: Objective, found: list[Climb], what: str, bound: float | None) -> WorstCase:
    """The best of the climbs, evaluated afresh. `what` names the value that they sought."""
    model, procedures = objective.setting(found[0].point)
    evaluation = evaluated(objective, found[0].point)
    model = model.merged() if isinstance(model, Prior) else model
    first, *others = (row._replace(model=repr(model)) for row in evaluation.rows)
    article, side, extreme, beyond = _DIRECTIONS[objective.sign]
    rows = (
        first.qualified(f"{side} bound on the {what}"),
        *(row.qualified("under the worst model found") for row in others),
    )
    rival = "" if objective.versus is None else f" against {objective.versus}"
    answer = (
        f"The {extreme} {metric_words(first.metric)}{rival} found for {shorten(first.procedure)} on "
        f"{counted(model.n, 'test')} is {figure_words(first)}. It occurs under this model:\n"
        + model_words(model)
    )
    note = f"A search can miss a {beyond} value, so this is {article} {side} bound on the {what}. "
    if bound is not None:
        note += f"A separate calculation shows that no model of this kind can pass {bound:.6g}. "
    found = [each for each in found if np.isfinite(each.score)]
    agreeing = sum(found[0].score - climb.score <= 0.01 * abs(found[0].score) for climb in found)
    note += f"{agreeing} of {counted(len(found), 'start')} ended within 1% of the winner.\n{evaluation.note}"
    histories = tuple(objective.sign * np.array(climb.history) for climb in found)
    return WorstCase(rows, note, model, procedures[0], bound, histories, why=evaluation.why, answer=answer)


def reported_with(metric: Metric) -> tuple[str, ...]:
    """The names of a search's objective and of the metrics that stand beside it."""
    return tuple(dict.fromkeys([metric.name, *(_BESIDE if metric.needs_loss else _BESIDE_A_RATE)]))


def evaluated(objective: Objective, point: Any) -> Result:
    """The objective and a few other metrics at a point: exactly, or on draws that no score has seen."""
    model, procedures = objective.setting(point)
    names = reported_with(objective.metric)
    return _computed(objective, model, procedures, names) or _simulated(objective, point, names)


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
