"""The one place that picks an engine and a path, and says why.

It matches what a procedure declares of its form with what a model declares of its law.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jaxfdr.analytic.recipes import Chain, ClosedForm, Recipe, Recursion
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Scoring, fields_read
from jaxfdr.core.spec import is_built_in
from jaxfdr.models.evidence import BaseModel, MeanLaw, NoiseLaw
from jaxfdr.models.groups import MOST_COUNTED_GROUPS, CountLaw
from jaxfdr.montecarlo.controls import ConditionalRisk, Controls, LeaveOneOut, NoControls
from jaxfdr.montecarlo.counts.block import CountedGroups
from jaxfdr.montecarlo.counts.cost import counting_cost
from jaxfdr.montecarlo.layout import MOST_STORED_TESTS
from jaxfdr.montecarlo.plan import Path, Plan, make_plan
from jaxfdr.montecarlo.tail_bound import plan_tail
from jaxfdr.numerics.noncentral import LARGEST_NONCENTRALITY
from jaxfdr.numerics.runtime import current_device
from jaxfdr.procedures.base import Form, Procedure
from jaxfdr.procedures.sorting import sorts

METHODS = ("auto", "dense", "tail", "counts")
LONGEST_EXACT_STREAM = 100_000
_MOST_TESTS_ALWAYS_DRAWN = 64  # one tile of tail nulls costs about as much as these
_PLAIN_TESTS_PER_COST = 2.5  # costs count a typical test, and those that could be counted are the quickest
_LEAST_STRATIFIED_WEIGHT = 20  # the sum of the squared loadings
_MOST_BISECTED_TESTS = 100_000
_MOST_CONTROLLED_ATOMS = 16

#: The exact method for each form that has one.
RECIPES: dict[Form, type[Recipe]] = {
    Form.SINGLE_STEP: ClosedForm,
    Form.STEP_UP: Chain,
    Form.STEP_DOWN: Chain,
    Form.WEALTH_CHAIN: Recursion,
}


def is_orderless(noise: NoiseLaw, procedures: Sequence[Procedure]) -> bool:
    """Whether the order of the means changes no figure."""
    return noise.exchangeable and all(each.form in Form.THRESHOLD for each in procedures)


def plan_simulation(
    model: BaseModel,
    procedures: Sequence[Procedure],
    scoring: Scoring,
    replicates: int,
    method: str = "auto",
    controls: bool = False,
) -> Plan:
    """Takes the fastest path that is valid, unless `method` names one."""
    _require_served(model, procedures, scoring)
    path = _choose_path(model, procedures, scoring, checks.choice("method", method, METHODS), controls)
    takes_controls = controls and not (path.on_arrays or path.counting_cost)
    chosen = _choose_controls(model, procedures, scoring) if takes_controls else NoControls()
    if controls:
        path = path._replace(stratified_factors=_factors_to_stratify(model, procedures, path))
    return make_plan(model, procedures, scoring, path, chosen, replicates, current_device())


def _require_served(model: BaseModel, procedures: Sequence[Procedure], scoring: Scoring) -> None:
    has_batteries = any(each.form not in Form.SEQUENTIAL for each in procedures)
    if model.is_interactive and (has_batteries or scoring.loss is not None):
        raise InputError(f"A {type(model).__name__} needs stream procedures and squared loss.")
    if model.is_one_tailed and any(each.sides == 1 for each in procedures):
        raise InputError(
            f"The null law of {type(model).__name__} makes its tests one-tailed already; drop sides=1."
        )
    is_signed = not (model.is_interactive or model.is_hosted or model.is_one_tailed)
    for metric in scoring.added:
        has_no_signs = "sign_errors" in metric.reads and not is_signed
        if has_no_signs or (model.is_interactive and scoring.decision_terms):
            raise InputError(f"A {type(model).__name__} does not give what the metric {metric.name} needs.")


def _choose_path(
    model: BaseModel, procedures: Sequence[Procedure], scoring: Scoring, method: str, controls: bool
) -> Path:
    if method in ("tail", "dense") or (method == "auto" and model.n <= _MOST_TESTS_ALWAYS_DRAWN):
        return _drawing_path(model, procedures, scoring, method)
    law: Any = all(each.form in Form.THRESHOLD for each in procedures) and model.count_law()
    if lacking := _counts_obstacle(model, law, procedures, scoring):
        advice = f"The counts path, whose cost is free of n and of the signals, needs {lacking}."
        if method == "counts":
            raise InputError(advice)
        path = _drawing_path(model, procedures, scoring, method)
        return path._replace(why=f"{path.why} {advice}")
    cost = counting_cost(law, model.n, procedures)
    # Under a factor it pays even at twice the time, as its standard errors are far smaller.
    worth = _PLAIN_TESTS_PER_COST * cost / (2 if law.loadings.size and controls else 1)
    if method == "auto" and _fewest_drawn(model, law) < min(worth, MOST_STORED_TESTS):
        with suppress(InputError):  # too many to hold
            path = _drawing_path(model, procedures, scoring, method)
            if (path.tail[1].stored if path.tail else model.n) < worth:
                return path
    why = "The counts path draws how many tests of each group pass each cutoff, and never the tests."
    return Path(CountedGroups.of(law, model, procedures, controls), None, why, counting_cost=cost)


def _fewest_drawn(model: BaseModel, law: CountLaw) -> float:
    """A bound on the tests that another path draws."""
    return law.sizes[law.means != 0].sum() if model.noise_law.independent else model.n


def _counts_obstacle(
    model: BaseModel, law: CountLaw | None, procedures: Sequence[Any], scoring: Scoring
) -> str | None:
    """What the counts path needs and does not have."""
    for each in procedures:
        if each.form not in Form.THRESHOLD:
            return f"procedures that are given by their levels, unlike {_name(each)}"
        if each.form is Form.ADAPTIVE and each.counted_level is None:
            return "a numeric lam"
        if model.has_loss and not each.has_known_risk:
            return f"hard or soft thresholding, unlike {_name(each)}"
    if len({each.sides for each in procedures}) > 1:
        return "the same sides for every procedure"
    if law is None:
        return f"at most {MOST_COUNTED_GROUPS} groups of like tests, independent or with common factors"
    if any(each.form is Form.WITHIN_STEP_UP for each in procedures):
        # Its bisection ends where a rank barely passes, and takes more steps as more tests can be large.
        large = law.sizes[(law.means != 0) | law.loadings.any(1)].sum()
        if large > _MOST_BISECTED_TESTS:
            return f"for Hommel at most {_MOST_BISECTED_TESTS:,} tests that have a mean or load on a factor"
    if law.df < math.inf and np.abs(law.means).max() > LARGEST_NONCENTRALITY:
        return f"t-tests with a noncentrality of at most {LARGEST_NONCENTRALITY}"
    if model.has_loss and scoring.loss is not None:
        return "squared loss"
    # It knows the loss only on average, which serves no function of it.
    terms = [term for each in scoring.added for term in each.terms]
    if scoring.decision_terms or any(
        "sign_errors" in fields_read(term) or (callable(term) and "loss" in fields_read(term))
        for term in terms
    ):
        return "metrics that follow from the counts"
    return None


def _name(procedure: Any) -> str:
    return repr(procedure) if hasattr(procedure, "function") else type(procedure).__name__


def _drawing_path(model: BaseModel, procedures: Sequence[Procedure], scoring: Scoring, method: str) -> Path:
    """The tail path or the dense one."""
    sorting = {each.sides for each in procedures if each.form is Form.WHOLE and sorts(each, model.n)}
    hosted = [
        each
        for each in (model, *procedures)
        if getattr(each, "is_hosted", False) or getattr(each, "form", None) is Form.HOST
    ]
    on_evalues = model.has_evalues and any(
        each.form not in Form.SEQUENTIAL and each.for_evalues() is not None for each in procedures
    )
    if method != "tail" and (sorting or hosted or on_evalues or scoring.decision_terms):
        why = "The dense path draws every test, and hands on each replicate as one array."
        if hosted:
            why += f" {hosted[0]} runs in Python, one replicate at a time; jax.numpy would be compiled."
        return Path(model, None, why, on_arrays=True, sorted_sides=tuple(sorted(sorting)))
    signals = model.signals() if is_orderless(model.noise_law, procedures) else None
    lacking = (
        "metrics of the totals" if scoring.decision_terms else _tail_obstacle(model, procedures, signals)
    )
    if not lacking and method != "dense" and (method == "tail" or model.n > _MOST_TESTS_ALWAYS_DRAWN):
        assert signals is not None
        if tail := plan_tail(signals, procedures):
            return Path(
                signals.source, tail, "The tail path draws the signals, and only the nulls that could reject."
            )
        lacking = "a lam that no rejection can pass"
    if method == "tail":
        raise InputError(f"The tail path needs {lacking}.")
    if lacking:
        reason = f"The tail path, whose cost does not grow with n, needs {lacking}."
    elif method == "dense":
        reason = 'It was asked for; method="auto" may be faster.'
    else:
        reason = f"With at most {_MOST_TESTS_ALWAYS_DRAWN} tests, that is fastest."
    # Where order does not matter, spikes need not be placed.
    source = signals.source if signals and signals.prob is None else model
    return Path(source, None, f"The dense path draws every test. {reason}")


def _tail_obstacle(model: BaseModel, procedures: Sequence[Any], signals: Any) -> str | None:
    """What the tail path needs and does not have."""
    for each in procedures:
        if each.form not in Form.THRESHOLD:
            return f"procedures that are given by their levels, unlike {_name(each)}"
    if not model.noise_law.is_standard:
        return "independent normal noise"
    if signals is None:
        return "fixed or iid means"
    # One binomial count of a fixed number of nulls must serve every rule that estimates their share.
    counts = {(each.counted_level, each.sides) for each in procedures if each.form is Form.ADAPTIVE}
    if len(counts) > 1 or any(lam is None or sides == 1 or signals.prob is not None for lam, sides in counts):
        return "fixed means, two sides and one numeric lam for a rule that estimates the share of nulls"
    return None


def _factors_to_stratify(model: Any, procedures: Sequence[Procedure], path: Path) -> int:
    """All the common factors, or none. Their weights add a fifth to the variance that they do not cause."""
    if path.counting_cost:
        return path.source.loadings.shape[1]
    # `replicate` must be able to replay whatever a user's battery saw.
    if path.on_arrays or any(each.form is Form.WHOLE for each in procedures):
        return 0
    weights = model.factor_weights()
    return len(weights) if len(weights) <= 2 and weights.sum() >= _LEAST_STRATIFIED_WEIGHT else 0


def _choose_controls(model: Any, procedures: Sequence[Any], scoring: Scoring) -> Controls:
    """Controls that serve every procedure of the call. Serving some would spoil the pairing with the rest."""
    if not (model.is_additive and model.noise_law.is_standard):
        return NoControls()
    if all(each.form in Form.STEP_UP | Form.SINGLE_STEP for each in procedures):
        signals = model.signals()
        # At a level of 0 no test can pass, and the identity fails.
        can_pass = all(is_built_in(each) or each.level(1.0, 1.0 * model.n) > 0 for each in procedures)
        if can_pass and signals and signals.height is not None and signals.height >= 0:
            return LeaveOneOut.of(model, signals)
    plain = all(
        each.form in Form.SEQUENTIAL and each.keeps_estimates and each.sides == 2 for each in procedures
    )
    # A stream on e-values is run at its bounds on 1/e, which are not its chances of rejecting a null.
    plain = plain and all(each.for_evalues() is None for each in procedures)
    is_iid = model.mean_law is MeanLaw.IID
    if plain and scoring.loss is None and is_iid and len(model.marginal()[0]) <= _MOST_CONTROLLED_ATOMS:
        return ConditionalRisk.of(model)
    return NoControls()


def exact_obstacle(model: Any, procedure: Procedure, quadrature: bool = False) -> str | None:
    """What stands in the way of an exact evaluation, or None.

    A common factor does, unless `quadrature` over it is allowed. That is too slow for a search.
    """
    name = _name(procedure)
    recipe = RECIPES.get(procedure.form)
    if model.mean_law is MeanLaw.NONE or not model.is_additive:
        return f"under {type(model).__name__}"
    loadings = model.factor_loadings() if quadrature else None
    if not model.noise_law.is_standard and loadings is None:
        return f"under {type(model.noise).__name__} noise".replace("GroupFactors noise", "several factors")
    if recipe is None:
        return f"for {name}"
    if not procedure.has_known_risk:
        return f"for the estimates of {name}"
    if loadings is not None:
        if recipe is Recursion:
            return "for a stream under a common factor"
        if np.abs(loadings).max() > 1 - 1e-9:
            return "for tests that are wholly the factor, with no noise of their own"
        # The nodes that stand for a continuous prior are too far apart for a test with little noise.
        if model.mean_law is MeanLaw.IID and model.count_law() is None:
            return "for a prior with so many values under a common factor"
    kinds = 1
    if model.mean_law is not MeanLaw.IID and recipe is not ClosedForm:
        means, counts = model.marginal()
        kinds = len(np.unique((means if loadings is None else means + 1j * loadings)[counts > 0]))
    if recipe is Recursion and model.n > LONGEST_EXACT_STREAM:
        return f"for a stream of more than {LONGEST_EXACT_STREAM:,} tests"
    if recipe is Recursion and kinds > 1 and not model.is_shared():
        return "for a stream with spikes placed at random (set at=, or use TwoPoint)"
    if recipe is Chain and kinds > 2:
        return f"for {name} with more than two kinds of test, by mean and loading"
    return None


def plan_exact(model: BaseModel, procedure: Procedure, quadrature: bool = False) -> type[Recipe]:
    """The exact method for the pair, or a refusal that says why there is none."""
    if obstacle := exact_obstacle(model, procedure, quadrature):
        raise InputError(f"There is no exact form {obstacle}; use simulate.")
    return RECIPES[procedure.form]
