"""Metrics from a recipe, each with its numerical error."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.batteries import Totals
from jaxfdr.analytic.recipes import Recipe
from jaxfdr.analytic.refine import Refined, refine
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric, Scoring, Term
from jaxfdr.core.spec import with_array_leaves

_LOSSES = {"loss", "oracle_loss"}
_COMPUTED = {*Totals._fields, *_LOSSES, "true_rejections", "non_nulls"}


def is_computable(metric: Metric) -> bool:
    """Whether every recipe gives the means of the metric's terms."""
    return _COMPUTED.issuperset(metric.terms)


def needs_losses_alone(metric: Metric) -> bool:
    """Whether `Recipe.loss` is enough for it."""
    return _LOSSES.issuperset(metric.terms)


@functools.partial(jax.jit, static_argnums=4)
def expected_terms(
    recipe: Recipe, model: Any, procedure: Any, scoring: Scoring, losses_alone: bool
) -> dict[Term, Array]:
    """The mean of each term that has an exact form, or of the losses alone."""
    expected = model.group_law().model_outcomes(scoring, procedure.sides)
    if losses_alone:
        return expected | {"loss": recipe.loss(procedure, model)}
    totals = recipe.totals(procedure, model)
    return expected | totals._asdict() | {"true_rejections": totals.rejections - totals.false_rejections}


@functools.partial(jax.jit, static_argnums=4)
def _metric_values(
    recipe: Recipe, model: Any, procedure: Any, scoring: Scoring, names: tuple[str, ...]
) -> Array:
    """Two rows: the named metrics, and the slope of each in its numerator."""
    metrics = [scoring.metrics(model.sigma)[name] for name in names]
    expected = expected_terms(recipe, model, procedure, scoring, all(map(needs_losses_alone, metrics)))

    def value_and_slope(metric: Metric) -> Array:
        # An undefined power must not spoil the gradients of the other metrics.
        divisor = metric.divisor(expected)
        slope = metric.scale / jnp.where(divisor != 0, divisor, 1)
        both = slope * jnp.array([metric.above + expected[metric.numerator], 1])
        return jnp.where(divisor != 0, both, jnp.nan)

    return jnp.stack([value_and_slope(metric) for metric in metrics], axis=1)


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
    recipe, sizes = kind.ladder(model, procedure)

    def on_grid(size: int, model: Any, procedure: Any) -> Array:
        return _metric_values(recipe(procedure, size), model, procedure, scoring, names)

    if sizes:
        refined = refine(
            lambda size: np.asarray(on_grid(size, model, procedure))[0],
            [size for size in sizes if size >= least_size],
            lambda values: tolerance * np.abs(values) + 1e-12,
        )
    else:  # with no grid to refine, the bracket allows for rounding alone
        values, slopes = np.asarray(on_grid(0, model, procedure))
        cancelled = recipe(procedure, 0).loss_rounding(procedure, model) * slopes
        is_loss = [metric.numerator == "loss" for metric in metrics]
        errors = 1e-9 * np.abs(values) + 1e-16 + np.where(is_loss, cancelled, 0)
        refined = Refined(values, errors, size=0, met=True)
    shares = np.where([metric.numerator == "false_share" for metric in metrics], np.abs(refined.values), 0)
    refined = refined._replace(errors=refined.errors + kind.share_error * shares)
    return refined, lambda *pair: on_grid(refined.size, *pair)[0]
