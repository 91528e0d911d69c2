"""`exact`, and its derivatives."""

import functools
from collections.abc import Callable
from typing import Any, overload

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxfdr.analytic.factor import OverFactor
from jaxfdr.analytic.figures import refined_metrics
from jaxfdr.analytic.recipes import Chain
from jaxfdr.analytic.refine import Refined, error_note
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Scoring
from jaxfdr.core.results import Result, Row, bracketed
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.evaluation.sweep import ModelList, Models, Sweep, is_sweep
from jaxfdr.models.evidence import BaseModel
from jaxfdr.models.vetting import require_model
from jaxfdr.numerics.kernels import kernels_allowed
from jaxfdr.planner import RECIPES, plan_exact
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.vetting import Procedures, labelled_procedures

_MOST_FORWARD_SLOPES = 16
_plan = functools.partial(plan_exact, quadrature=True)


def _refined(
    model: BaseModel, procedure: Procedure, scoring: Scoring, tolerance: float
) -> tuple[Refined, Callable[..., Array]]:
    return refined_metrics(
        _plan(model, procedure), model, procedure, scoring, tuple(scoring.metrics()), tolerance
    )


def _differentiable(model: BaseModel, procedure: Procedure, scoring: Scoring, tolerance: float) -> Array:
    """The metrics under a caller's `jax.grad`, worked out in float64 whatever precision the caller has."""
    traced, fixed = eqx.partition((model, procedure), lambda leaf: isinstance(leaf, jax.core.Tracer))

    def refined_at(values: Any) -> tuple[Refined, Callable[..., Array]]:
        if checks.is_traced(values):
            raise InputError(
                "exact works under one jax.grad, but not under jit or vmap: its grids depend on the values."
            )
        concrete_model, concrete_procedure = eqx.combine(with_array_leaves(values), fixed)
        return _refined(concrete_model, concrete_procedure, scoring, tolerance)

    @jax.custom_jvp
    def metrics(values: Any) -> Any:
        with jax.enable_x64(True):
            return refined_at(values)[0].values

    @metrics.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            refined, function = refined_at(primals[0])
            # Going backward would store a long chain's table at every rank.
            is_few = sum(map(jnp.size, jax.tree.leaves(traced))) <= _MOST_FORWARD_SLOPES
            forward = is_few and RECIPES[procedure.form] is Chain
            jacobian = (jax.jacfwd if forward else jax.jacrev)(
                lambda values: function(*eqx.combine(values, with_array_leaves(fixed)))
            )
            with kernels_allowed(False):
                slopes = jax.device_get(jacobian(with_array_leaves(primals[0])))
        pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(tangents), strict=True)
        change = sum(jnp.tensordot(slope, step, jnp.ndim(step), precision="highest") for slope, step in pairs)
        return jnp.asarray(refined.values), jnp.asarray(change)

    return metrics(traced)


def checked_arguments(
    model: Any, procedures: Any, tolerance: Any, eta: Any, oracle: Any
) -> tuple[BaseModel, list[Procedure], list[str], Scoring, float]:
    """The arguments of `exact`, if it can serve them."""
    model = require_model(model)
    labels, procedures = labelled_procedures(procedures, model.n)
    if not checks.is_traced((model, procedures)):
        for procedure in procedures:
            _plan(model, procedure)
    scoring = Scoring(eta, oracle=checks.choice("oracle", oracle, ("ideal", "count")))
    return model, procedures, labels, scoring, checks.tolerance(tolerance)


@overload
def exact(model: BaseModel, procedures: Procedures, **options: Any) -> Result: ...
@overload
def exact(model: Models, procedures: Procedures, **options: Any) -> Sweep: ...
def exact(  # type: ignore[misc]
    model: BaseModel | Models,
    procedures: Procedures,
    *,
    tolerance: float = 1e-3,
    eta: float = 1.0,
    oracle: str = "ideal",
    progress: bool = True,
) -> Result:
    """Computes the metrics of `simulate` without random draws, with a bracket for the numerical error.

    `procedures`, `eta` and `oracle` are as in `simulate`. A pair with no exact method is refused with the
    reason. For alpha-investing and under a common factor, `tolerance` is the relative error to reach.
    A list of models, or a dict from label to model, gives a `Sweep`.
    Under `jax.grad`, each row's `estimate` is differentiable in the model's and the procedure's numbers.
    """
    check = functools.partial(checked_arguments, tolerance=tolerance, eta=eta, oracle=oracle)
    listed = ModelList.of(model) if is_sweep(model) else None
    calls = listed.checked(check, procedures) if listed else [check(model, procedures)]
    shown = progress and not checks.is_traced([call[:2] for call in calls])
    with progress_bar("Computing", sum(len(call[1]) for call in calls), shown) as report:
        results = [_computed(*call, report) for call in calls]
    return listed.sweep(results, "Computed without simulation.") if listed else results[0]


def _computed(
    model: BaseModel,
    procedures: list[Procedure],
    labels: list[str],
    scoring: Scoring,
    tolerance: float,
    report: Callable[[float], None],
) -> Result:
    rows = []
    if checks.is_traced((model, procedures)):
        for label, procedure in zip(labels, procedures, strict=True):
            figures: Any = zip(
                scoring.metrics(), _differentiable(model, procedure, scoring, tolerance), strict=True
            )
            rows += [Row("", label, name, value, 0, value, value, "computed") for name, value in figures]
        return Result(tuple(rows), "Traced figures.")
    met = True
    with jax.enable_x64(True):
        for label, procedure in zip(labels, procedures, strict=True):
            refined, _ = _refined(model, procedure, scoring, tolerance)
            figures = zip(scoring.metrics(), refined.values, refined.errors, strict=True)
            rows += [
                bracketed(repr(model), label, name, value, error, refined.met)
                for name, value, error in figures
            ]
            met &= refined.met
            report(1)
    outer = "" if model.factor_loadings() is None else f", with {OverFactor.method}"
    why = " ".join(f"{each} is computed by {_plan(model, each).method}{outer}." for each in procedures)
    return Result(tuple(rows), f"Exact; {error_note(met)}", why=why, names=tuple(map(repr, procedures)))
