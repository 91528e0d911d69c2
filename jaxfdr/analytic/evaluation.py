"""`exact`: picks the recipe that fits, refines it, and makes its metrics differentiable."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.analytic.batteries import has_known_risk
from jaxfdr.analytic.chains import chain_sizes, within_reach
from jaxfdr.analytic.groups import RECIPROCAL_ERROR, Groups
from jaxfdr.analytic.recipes import Chain, ClosedForm, Recipe, Recursion, model_loss
from jaxfdr.analytic.refine import ROUNDING, Settled, error_note, refine
from jaxfdr.analytic.wealth_grid import (
    GRID_SIZES,
    NEVER_REJECTED,
    WORKING_SIZE,
    after_rejections,
    certain_tests,
    grid_sizes,
    make_grid,
    returns_near_level_one,
    wealth_range,
)
from jaxfdr.errors import InputError
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Independent
from jaxfdr.models.priors import IIDModel
from jaxfdr.models.vetting import vet_model
from jaxfdr.procedures.base import Procedure, procedure_list
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.selectors import SingleStepRule, StepDownRule, StepUpRule
from jaxfdr.procedures.vetting import vet_procedure
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed
from jaxfdr.spec import with_array_leaves

LONGEST_STREAM = 100_000
_MOST_NODE_STEPS = 512 * LONGEST_STREAM
_RISK_TOLERANCE = 1e-4
_NAMES = tuple(Scoring().metrics(1))

#: Every metric as a differentiable function of a model and a procedure.
_Metrics = Callable[[Any, Any], Array]


def _equal_spikes(means: np.ndarray) -> bool:
    return len(np.unique(means[means != 0])) <= 1


def lacks_exact_form(model: Model, procedure: Procedure) -> str | None:
    """What stands in the way of an exact evaluation, or None."""
    name = type(procedure).__name__
    if type(model.noise) is not Independent:
        return f"under {type(model.noise).__name__} noise"
    if not isinstance(model, IIDModel | Spikes | Means):
        return f"under {type(model).__name__}"
    if not has_known_risk(procedure):
        return f"for the estimates of {name}"
    if isinstance(procedure, AlphaInvesting):
        if model.n > LONGEST_STREAM:
            return f"for a stream of more than {LONGEST_STREAM:,} tests"
        if isinstance(model, Spikes) and not model.is_shared() and 0 < model.count < model.n:
            return "for a stream with spikes placed at random (set at=, or use TwoPoint)"
        return None
    if isinstance(procedure, StepUpRule | StepDownRule):
        unequal = isinstance(model, Means) and not _equal_spikes(model.values)
        return f"for {name} under unequal fixed means" if unequal else None
    return None if isinstance(procedure, SingleStepRule) else f"for {name}"


def require_exact_form(model: Model, procedure: Procedure) -> None:
    """Refuses a pair that has no exact form."""
    if obstacle := lacks_exact_form(model, procedure):
        raise InputError(f"There is no exact form {obstacle}; use simulate.")


@jax.jit
def _metrics(recipe: Recipe, model: Model, procedure: Any, scoring: Scoring) -> Array:
    totals = recipe.totals(procedure, model)
    outcome = Outcome(
        **totals._asdict(),
        true_rejections=totals.rejections - totals.false_rejections,
        **Groups.of(model).model_outcomes(scoring, procedure.sides),
    )

    def value(metric: Any) -> Array:
        # An undefined power must not spoil the gradients of the other metrics.
        defined = metric.divisor(outcome) != 0
        safe = metric._replace(below=jnp.where(defined, metric.below, 1))
        return jnp.where(defined, safe.of(outcome), jnp.nan)

    return jnp.stack([value(metric) for metric in scoring.metrics(model.sigma).values()])


def _marginal(model: Model) -> tuple[np.ndarray, np.ndarray]:
    return model.marginal() or (np.zeros(1), np.zeros(1))


def _widened(settled: Settled, **errors: float) -> Settled:
    return settled._replace(errors=settled.errors + [errors.get(name, 0.0) for name in _NAMES])


def _with_fdr_error(settled: Settled) -> Settled:
    """For an FDR that comes from `reciprocal_rule`."""
    return _widened(settled, fdr=RECIPROCAL_ERROR * abs(settled.values[_NAMES.index("fdr")]))


def _recursions(model: Model, procedure: AlphaInvesting) -> tuple[Callable[[Any, int], Recursion], list[int]]:
    """The recipe for a rule on a grid of a given size, and the sizes to refine through.

    Tests at level 1 are taken apart. A one-sided risk jumps there, and no interpolation may cross a jump.
    """
    n = int(model.n)
    means = _marginal(model)[0] / model.sigma
    certain = int(certain_tests(procedure, n))
    later = after_rejections(procedure, certain)
    ends = wealth_range(later, n - certain, np.abs(means).max())
    if procedure.sides == 1 and means.min() < 0 and n - certain > 1 and returns_near_level_one(later, ends):
        raise InputError("There is no exact form for negative means as a level tends to 1; use simulate.")

    def recipe(rule: AlphaInvesting, size: int) -> Recursion:
        return Recursion(make_grid(after_rejections(rule, certain), ends, size), n, certain)

    return recipe, list(
        grid_sizes(later, ends, [size for size in GRID_SIZES if size * n <= _MOST_NODE_STEPS])
    )


def _settle_stream(
    model: Model, procedure: AlphaInvesting, scoring: Scoring, tolerance: float
) -> tuple[Settled, _Metrics]:
    recipe, sizes = _recursions(model, procedure)

    def on_grid(size: int) -> _Metrics:
        return lambda model, rule: _metrics(recipe(rule, size), model, rule, scoring)

    settled = refine(
        lambda size: on_grid(size)(model, procedure),
        sizes,
        lambda values: tolerance * np.abs(values) + 1e-12,
    )
    return _with_fdr_error(settled), on_grid(settled.size)


def _settle_battery(model: Model, procedure: Any, scoring: Scoring) -> tuple[Settled, _Metrics]:
    means, counts = _marginal(model)
    if np.abs(means).max() > NEVER_REJECTED * model.sigma and procedure.level(1.0, 1.0 * model.n) < 1e-300:
        raise InputError("There is no exact form for such large means at a level of 0; use simulate.")
    is_closed = isinstance(procedure, SingleStepRule)
    recipe = ClosedForm() if is_closed else Chain(chain_sizes(Groups.unordered(model), procedure))

    def metrics(model: Model, procedure: Procedure) -> Array:
        return _metrics(recipe, model, procedure, scoring)

    values = np.asarray(metrics(model, procedure))
    # There is no grid to refine, so the bracket allows for rounding alone.
    settled = Settled(values, 1e-9 * np.abs(values) + 1e-16, size=0, met=True)
    if is_closed:
        return _with_fdr_error(settled), metrics
    # A step rule's risk is the sum of the squared means less what rejections save, which can cancel.
    held = model.sigma * within_reach(means / model.sigma, procedure.sides)
    cancelled = ROUNDING * float(counts @ held**2)
    divisor = model.sigma**2 + values[_NAMES.index("oracle_risk")]
    return _widened(settled, risk=cancelled, inflation=cancelled / divisor), metrics


def _settle(
    model: Model, procedure: Procedure, scoring: Scoring, tolerance: float
) -> tuple[Settled, _Metrics]:
    """The metrics with their errors, and the function that gave them."""
    require_exact_form(model, procedure)
    model, procedure, scoring = with_array_leaves((model, procedure, scoring))
    if isinstance(procedure, AlphaInvesting):
        return _settle_stream(model, procedure, scoring, tolerance)
    return _settle_battery(model, procedure, scoring)


def _differentiable(model: Model, procedure: Procedure, scoring: Scoring, tolerance: float) -> Array:
    """The metrics under a caller's `jax.grad`, worked out in float64 whatever precision the caller has."""
    traced, fixed = eqx.partition((model, procedure), lambda leaf: isinstance(leaf, jax.core.Tracer))

    def settle(values: Any) -> tuple[Settled, _Metrics]:
        if checks.is_traced(values):
            raise InputError(
                "exact works under one jax.grad, but not under jit or vmap: its grids depend on the values."
            )
        concrete_model, concrete_procedure = eqx.combine(with_array_leaves(values), fixed)
        return _settle(concrete_model, concrete_procedure, scoring, tolerance)

    @jax.custom_jvp
    def metrics(values: Any) -> Any:
        with jax.enable_x64(True):
            return settle(values)[0].values

    @metrics.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            settled, function = settle(primals[0])
            jacobian = jax.jacrev(lambda values: function(*eqx.combine(values, with_array_leaves(fixed))))
            slopes = jax.device_get(jacobian(with_array_leaves(primals[0])))
        pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(tangents), strict=True)
        change = sum(jnp.tensordot(slope, step, jnp.ndim(step), precision="highest") for slope, step in pairs)
        return jnp.asarray(settled.values), jnp.asarray(change)

    return metrics(traced)


def _traced_result(
    model: Model, procedures: Sequence[Procedure], scoring: Scoring, tolerance: float
) -> Result:
    rows = []
    for index, procedure in enumerate(procedures):
        values: Any = _differentiable(model, procedure, scoring, tolerance)
        figures = zip(_NAMES, values, strict=True)
        rows += [Row("", str(index), name, value, 0, value, value, "computed") for name, value in figures]
    return Result(tuple(rows), "Traced figures.")


def exact(
    model: Model,
    procedures: Procedure | Sequence[Procedure],
    *,
    tolerance: float = 1e-3,
    eta: float = 1.0,
    oracle: str = "ideal",
    progress: bool = True,
) -> Result:
    """Every metric without simulation. A stream's wealth grid is refined to the relative `tolerance`.

    Under `jax.grad`, each row's `estimate` is differentiable in the model's and the procedure's numbers.
    """
    model = require_model(model)
    procedures = procedure_list(procedures)
    scoring = Scoring(eta, oracle=checks.choice("oracle", oracle, ("ideal", "count")))
    tolerance = checks.tolerance(tolerance)
    if checks.is_traced((model, procedures)):
        return _traced_result(model, procedures, scoring, tolerance)
    vet_model(model)
    for procedure in procedures:
        require_exact_form(model, procedure)
        vet_procedure(procedure, model.n)
    rows = []
    met = True
    with jax.enable_x64(True), progress_bar("Computing", len(procedures), progress) as report:
        for procedure in procedures:
            settled, _ = _settle(model, procedure, scoring, tolerance)
            labels = repr(model), repr(procedure)
            figures = zip(_NAMES, settled.values, settled.errors, strict=True)
            rows += [bracketed(*labels, *figure, settled.met) for figure in figures]
            met &= settled.met
            report(1)
    return Result(tuple(rows), f"Exact; {error_note(met)}")


def _settle_risk(model: Model, procedure: Procedure) -> Settled:
    if not isinstance(procedure, AlphaInvesting):
        settled, _ = _settle(model, procedure, Scoring(), _RISK_TOLERANCE)
        index = _NAMES.index("risk")
        return settled._replace(values=settled.values[index], errors=settled.errors[index])
    require_exact_form(model, procedure)
    model, rule = with_array_leaves((model, procedure))
    recipe, sizes = _recursions(model, rule)
    return refine(
        lambda size: model_loss(recipe(rule, size), rule, model),
        [size for size in sizes if size >= WORKING_SIZE],
        lambda risk: _RISK_TOLERANCE * risk,
    )


def exact_risks(model: Model, procedures: Sequence[Procedure]) -> Settled | None:
    """Each procedure's risk under a search's model, or None if one has no exact form within reach."""
    try:
        risks = [_settle_risk(model, each) for each in procedures]
    except InputError:
        return None
    values = np.array([each.values for each in risks])
    errors = np.array([each.errors for each in risks])
    return Settled(values, errors, size=0, met=all(each.met for each in risks))
