"""`solve`."""

from typing import Any

import jax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.evidence import BaseModel
from jaxfdr.models.vetting import require_model
from jaxfdr.procedures.vetting import AnyProcedure, require_procedure
from jaxfdr.search.solving.crossing import crossings
from jaxfdr.search.solving.curve import Curve, Question
from jaxfdr.search.solving.field import Field, find_prior
from jaxfdr.search.solving.plausible import pilot_range
from jaxfdr.search.solving.solution import Solution, solution_of
from jaxfdr.search.solving.target import Target

# For the progress bar, as the true count is known only at the end.
_USUAL_EVALUATIONS, _USUAL_PILOT_EVALUATIONS = 50, 400


def solve(
    model: BaseModel,
    procedure: AnyProcedure,
    vary: str,
    *,
    metric: Any = None,
    at_least: float | None = None,
    at_most: float | None = None,
    between: tuple[float, float] | None = None,
    whole: bool | None = None,
    tolerance: float | None = None,
    most_replicates: float | None = None,
    engine: str = "auto",
    seed: int = 0,
    eta: float = 1.0,
    loss: float = 2.0,
    oracle: str = "ideal",
    progress: bool = True,
    **target: float,
) -> Solution:
    """Finds the value of one number of the model or procedure at which a metric meets a target.

    `vary` names the number, such as "samples", "rho" or "procedure.q". The target is a keyword, such as
    power=0.8 (at least) or fdr=0.05 (at most), or else any `metric` with `at_least` or `at_most`.
    The search spreads out from the number's present value, unless `between` gives its two ends.
    `whole` says whether the number is a whole one, where its type does not.
    `tolerance` is the relative width of the answer's interval, and `most_replicates` the most at one value.
    `engine` is "auto", which computes exactly where it can, or "simulation". The rest are as in `simulate`.
    """
    options = metric, at_least, at_most, between, whole, tolerance, most_replicates, engine, seed
    with jax.enable_x64(True):
        question = question_of(model, procedure, vary, *options, eta, loss, oracle, **target)
        expected = _USUAL_PILOT_EVALUATIONS if find_prior(model) else _USUAL_EVALUATIONS
        with progress_bar("Solving", expected, progress) as report:
            curve = Curve(question, report)
            found = crossings(curve)
            pilot = pilot_range(question, found[0], report) if found else None
            return solution_of(curve, found, pilot)


def question_of(
    model: Any,
    procedure: Any,
    vary: Any,
    metric: Any,
    at_least: Any,
    at_most: Any,
    between: Any,
    whole: Any,
    tolerance: Any,
    most_replicates: Any,
    engine: Any,
    seed: Any,
    eta: Any,
    loss: Any,
    oracle: Any,
    **target: Any,
) -> Question:
    """The arguments of `solve`, checked."""
    require_procedure(procedure, require_model(model).n)
    if "replicates" in target:
        raise InputError("solve chooses its own replicates; limit them with most_replicates.")
    field = Field.of(model, procedure, vary, whole)
    question = Question(
        field,
        Target.of(metric, at_least, at_most, target, model.n),
        None if between is None else _ends(field, between),
        None if tolerance is None else checks.tolerance(tolerance),
        checks.optional("most_replicates", most_replicates, checks.whole, "[16, 1e13]"),
        checks.choice("engine", engine, ("auto", "simulation")),
        checks.seed(seed),
        eta,
        loss,
        oracle,
    )
    question.target.require_among(question.scoring(model).metrics(1, model.has_loss))
    if prior := find_prior(model):
        prior[1].require_signal()
    return question


def _ends(field: Field, between: Any) -> tuple[float, float]:
    ends = checks.vector("between", between, "(-inf, inf)").tolist()
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"between must hold a lower end and a higher one, not {ends}.")
    if field.whole and any(end % 1 for end in ends):
        raise InputError(
            f"{field.name} is taken to be a whole number, so between must hold two; or give whole=False."
        )
    low, high = (round(end) if field.whole else end for end in ends)
    for end in (low, high):
        field.at(end)
    return low, high
