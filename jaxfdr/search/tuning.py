"""`tune`: the parameters that make a procedure's worst case least bad."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.metrics import Metric
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.core.results import Row
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.evidence import SIZES, BaseModel
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.noise import Noise
from jaxfdr.models.sets import Constraint
from jaxfdr.models.vetting import require_model
from jaxfdr.procedures.base import Procedure
from jaxfdr.search.minimax_tuning import against_models, against_processes, best_iterate
from jaxfdr.search.outcome import Explained, WorstCase, evaluated
from jaxfdr.search.parameters import Parameters
from jaxfdr.search.problem import Problem
from jaxfdr.search.promises import OneModel, Promise, PromiseTuner, promises_of
from jaxfdr.search.space import Space
from jaxfdr.search.wording import figure_words, metric_words
from jaxfdr.search.worst import adaptive_worst_case, require_optimizer, searched_worst_case


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuning(Explained):
    """The tuned `procedure`, and in `history` the objective at each iterate. The first row is the objective.

    `worst` is its worst case or, if it was tuned `under` one model, that of the first promise.
    `promises` holds the worst case of each metric of `subject_to`, by name.
    """

    procedure: Procedure
    worst: WorstCase
    history: np.ndarray
    promises: dict[str, WorstCase] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        own = {"procedure": repr(self.procedure), "history": self.history.tolist()}
        return self.worst.to_dict() | super().to_dict() | own


def tune(
    procedure: Procedure,
    n: float,
    parameters: Sequence[str] | str | Space | None = None,
    *,
    over: str | Space | None = None,
    within: Constraint | None = None,
    signs: str = "both",
    objective: str | Metric | None = None,
    versus: Procedure | None = None,
    noise: Noise | None = None,
    dependence: str = "none",
    signal: float | None = None,
    subject_to: Mapping[Any, float] | None = None,
    under: BaseModel | None = None,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> Tuning:
    """Makes the worst case of `objective` least bad, by moving the named `parameters` of `procedure`.

    The default is its main one: psi, shares, q, alpha or t, or else w0 and omega; or give a `Space`
    of procedures. `over` is by default "adaptive" where that exists, and otherwise "means".
    `subject_to`, such as {"fdr": 0.05}, holds promises that the worst case over all means must keep.
    The objective is then by default the power, and can be taken `under` one model. Without promises it is
    by default the inflation. The rest is as in `worst_case`.
    """
    problem, promises = tuning_problem(**locals())
    seed = checks.seed(seed)
    require_optimizer(optimizer)
    with jax.enable_x64(True), progress_bar("Tuning", 1, progress) as report:
        space = parameters if isinstance(parameters, Space) else Parameters(procedure, parameters)
        if promises:
            return _tuned_within(PromiseTuner(problem, promises, space, seed), report)
        if problem.over == "adaptive" and isinstance(space, Parameters):
            iterates = against_processes(problem, space, optimizer, report)
        else:
            iterates = against_models(problem, space, seed, report)
        best = best_iterate(iterates)
        tuned = problem.with_procedure(space.member(space.projected(best.point)))
        is_adaptive = problem.over == "adaptive"
        worst = adaptive_worst_case(tuned) if is_adaptive else searched_worst_case(tuned, best.found, seed)
    answer = f"The best setting found is {tuned.procedure}. {worst.answer}"
    history = np.array([each.worst for each in iterates]) * (-1 if problem.least else 1)
    return _tuning(worst.rows, answer, worst.note, worst, history)


def tuning_problem(
    procedure: Any,
    n: Any,
    parameters: Any,
    over: Any,
    objective: Any,
    subject_to: Any,
    under: Any,
    **rest: Any,
) -> tuple[Problem, list[Promise]]:
    """The arguments of `tune`, checked: the objective's problem, and the promises."""
    settings = {name: rest[name] for name in ("within", "versus", "noise", "signs", "dependence", "signal")}
    if over == "adaptive" and (isinstance(parameters, Space) or subject_to is not None):
        raise InputError("Tuning against every process needs named parameters, and cannot take subject_to.")
    if subject_to is None:
        if under is not None:
            raise InputError("under names the model for tuning with subject_to; give that too.")
        over = over or ("means" if isinstance(parameters, Space) else None)
        return Problem(procedure, n, over, objective=objective or "inflation", **settings), []
    n = checks.whole("n", n, SIZES)
    shared = {name: settings[name] for name in ("noise", "signs", "dependence")}
    promises, metric = (
        promises_of(subject_to, procedure, n, **shared),
        require_metric(objective or "power", n),
    )
    if under is None and (not metric.is_benefit or settings["signal"] is not None or isinstance(over, Space)):
        return Problem(procedure, n, over or "means", objective=metric, **settings), promises
    if (over, settings["within"], settings["signal"]) != (None, None, None):
        raise InputError(
            f"The {metric.name} is taken under one model, so over, within and signal do not apply."
        )
    # A tenth of the tests are signals, of which a usual procedure finds about half.
    model = Spikes(n, math.ceil(n / 10), 3) if under is None else require_model(under)
    if model.n != n:
        raise InputError(f"The model in under has {model.n:,} tests, but n is {n:,}.")
    return Problem(procedure, n, OneModel(model), objective=metric, versus=settings["versus"]), promises


def _tuned_within(tuner: PromiseTuner, report: Callable[[float], None]) -> Tuning:
    kept = tuner.run(report)
    procedure = tuner.space.member(tuner.space.projected(kept.point))
    promises = {
        each.problem.metric.name: searched_worst_case(
            each.problem.with_procedure(procedure), found, tuner.seed
        )
        for each, found in zip(tuner.promises, kept.promises, strict=True)
    }
    limits = " and ".join(
        f"{metric_words(each.problem.metric.name)} at {each.limit:g}" for each in tuner.promises
    )
    answer = f"{procedure} is the best setting found that keeps the worst {limits}."
    if isinstance(tuner.goal.over, OneModel):
        worst = next(iter(promises.values()))
        row = evaluated(tuner.objective(tuner.goal, kept.point), kept.goal[0].point).rows[0]
        answer += f" Its {metric_words(row.metric)} under {shorten(row.model)} is {figure_words(row)}."
    else:
        worst = searched_worst_case(tuner.goal.with_procedure(procedure), kept.goal, tuner.seed)
        row, answer = worst.rows[0], f"{answer} {worst.answer}"
    answer = "\n\n".join([answer, *(each.answer for each in promises.values())])
    note = "A search can miss a worse model, so the promise is kept only as far as the search can tell."
    rows = row, *(each.rows[0] for each in promises.values())
    history = np.array(kept.history) * (-1 if tuner.goal.least else 1)
    return dataclasses.replace(_tuning(rows, answer, note, worst, history), promises=promises)


def _tuning(rows: Sequence[Row], answer: str, note: str, worst: WorstCase, history: np.ndarray) -> Tuning:
    note = f"The setting is a local optimum: one far from it might do better. {note}"
    rows = tuple(row.qualified("tuned to a local optimum") for row in rows)
    return Tuning(rows, note, worst.procedure, worst, history, answer=answer)
