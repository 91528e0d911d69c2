"""Metrics from a recipe, each with its numerical error."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.batteries import RECIPROCAL_ERROR, Totals
from jaxfdr.analytic.factor import integrated
from jaxfdr.analytic.recipes import BatteryRecipe, Recipe, Recursion, bracketed_totals, require_positive_level
from jaxfdr.analytic.refine import LEAST_SIZES, Refined, refine
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric, Scoring, Term
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.numerics.runtime import on_every_core

_LOSSES = {"loss", "oracle_loss"}
_COMPUTED = {*Totals._fields, *_LOSSES, "true_rejections", "non_nulls"}


def is_computable(metric: Metric) -> bool:
    """Whether every recipe gives the means of the metric's terms."""
    return _COMPUTED.issuperset(metric.terms)


def needs_losses_alone(metric: Metric) -> bool:
    """Whether `Recipe.loss` is enough for it."""
    return _LOSSES.issuperset(metric.terms)


@functools.partial(jax.jit, static_argnums=2)
def _model_terms(model: Any, scoring: Scoring, sides: int) -> dict[Term, Array]:
    return model.group_law().model_outcomes(scoring, sides)


@functools.partial(jax.jit, static_argnums=4)
def expected_terms(
    recipe: Recipe, model: Any, procedure: Any, scoring: Scoring, losses_alone: bool
) -> dict[Term, Array]:
    """The mean of each term that has an exact form, or of the losses alone."""
    expected = _model_terms(model, scoring, procedure.sides)
    if losses_alone:
        return expected | {"loss": recipe.loss(procedure, model)}
    totals = recipe.totals(procedure, model)
    return expected | totals._asdict() | {"true_rejections": totals.rejections - totals.false_rejections}


@functools.partial(jax.jit, static_argnums=4)
def _metric_values(
    recipe: Recipe, model: Any, procedure: Any, scoring: Scoring, names: tuple[str, ...]
) -> Array:
    metrics = [scoring.metrics(model.sigma)[name] for name in names]
    expected = expected_terms(recipe, model, procedure, scoring, all(map(needs_losses_alone, metrics)))

    def value(metric: Metric) -> Array:
        # An undefined power must not spoil the gradients of the other metrics.
        divisor = metric.divisor(expected)
        slope = metric.scale / jnp.where(divisor != 0, divisor, 1)
        return jnp.where(divisor != 0, slope * (metric.above + expected[metric.numerator]), jnp.nan)

    return jnp.stack([value(metric) for metric in metrics])


def _battery_metrics(
    kind: type[BatteryRecipe],
    model: Any,
    procedure: Any,
    scoring: Scoring,
    names: tuple[str, ...],
    tolerance: float,
) -> tuple[Refined, Recipe]:
    require_positive_level(model, procedure)
    recipe: Recipe
    if has_factor := model.factor_loadings() is not None:
        recipe, totals, slips = integrated(kind, model, procedure, tolerance)
    else:
        recipe = kind.for_law(model, procedure)
        totals, slips = np.asarray(bracketed_totals(recipe, model, procedure))
        totals, slips = np.append(totals, totals[1] - totals[2]), np.append(slips, slips[1] + slips[2])
    terms: tuple[Term, ...] = (*Totals._fields, "true_rejections")
    expected = jax.device_get(_model_terms(model, scoring, procedure.sides)) | dict(
        zip(terms, totals, strict=True)
    )
    off: dict[Any, float] = dict(zip(terms, slips, strict=True))

    def value_and_error(metric: Metric) -> tuple[float, float]:
        if (divisor := metric.divisor(expected)) == 0:
            return np.nan, np.nan
        value = metric.of(expected)
        error = metric.scale * off.get(metric.numerator, 0) + abs(value) * off.get(metric.denominator, 0)
        return value, error / divisor + 1e-9 * abs(value) + 1e-16

    values, errors = np.array([value_and_error(scoring.metrics(model.sigma)[name]) for name in names]).T
    met = not (has_factor and np.any(errors > _allowed(values, tolerance)))
    return Refined(values, errors, size=0, met=met), recipe


def _allowed(values: np.ndarray, tolerance: float) -> np.ndarray:
    return tolerance * np.abs(values) + 1e-12


def refined_metrics(
    kind: type[Recipe],
    model: Any,
    procedure: Any,
    scoring: Scoring,
    names: tuple[str, ...],
    tolerance: float,
    least_size: int = 0,
) -> tuple[Refined, Callable[[Any, Any], Array]]:
    """The named metrics with their errors, and the differentiable function of the pair that gave them."""
    metrics = [scoring.metrics()[name] for name in names]
    for metric in metrics:
        if not is_computable(metric):
            raise InputError(f"There is no exact form for the metric {metric.name}; use simulate.")
    model, procedure, scoring = with_array_leaves((model, procedure, scoring))
    if issubclass(kind, BatteryRecipe):
        refined, fixed = _battery_metrics(kind, model, procedure, scoring, names, tolerance)
        return refined, lambda *pair: _metric_values(fixed, *pair, scoring, names)
    recipe, sizes = Recursion.ladder(model, procedure)

    def on_grid(size: int, model: Any, procedure: Any) -> Array:
        return _metric_values(recipe(procedure, size), model, procedure, scoring, names)

    values_on = functools.cache(lambda size: np.asarray(on_grid(size, model, procedure)))
    sizes = [size for size in sizes if size >= least_size]
    on_every_core(values_on, sizes[:LEAST_SIZES][::-1])
    refined = refine(values_on, sizes, lambda values: _allowed(values, tolerance))
    shares = np.where([metric.numerator == "false_share" for metric in metrics], np.abs(refined.values), 0)
    refined = refined._replace(errors=refined.errors + RECIPROCAL_ERROR * shares)
    return refined, functools.partial(on_grid, refined.size)
