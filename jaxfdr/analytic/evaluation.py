"""`exact`: picks the recursion that fits, refines it, and makes its metrics differentiable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.analytic.batteries import Sizes, Totals, chain_sizes, single_step, step_rule, within_reach
from jaxfdr.analytic.groups import Groups
from jaxfdr.analytic.refine import Settled, error_note, refine
from jaxfdr.analytic.streams import stream_loss, stream_totals
from jaxfdr.analytic.wealth_grid import GRID_SIZES, grid_sizes, make_grid, wealth_range
from jaxfdr.errors import InputError
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Independent
from jaxfdr.models.priors import IIDModel
from jaxfdr.procedures.base import Procedure, procedure_list
from jaxfdr.procedures.batteries import SoftThreshold
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.selectors import SingleStepRule, StepDownRule, StepUpRule
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, bracketed
from jaxfdr.spec import with_array_leaves

LONGEST_STREAM = 100_000
_NAMES = tuple(Scoring().metrics(1))


def _equal_spikes(means: np.ndarray) -> bool:
    return len(np.unique(means[means != 0])) <= 1


def lacks_exact_form(model: Model, procedure: Procedure) -> str | None:
    """What stands in the way of an exact evaluation, or None."""
    name = type(procedure).__name__
    if type(model.noise) is not Independent:
        return f"under {type(model.noise).__name__} noise"
    if not isinstance(model, IIDModel | Spikes | Means):
        return f"under {type(model).__name__}"
    if type(procedure).shrinkage not in (Procedure.shrinkage, SoftThreshold.shrinkage):
        return f"for the estimates of {name}"
    if isinstance(procedure, AlphaInvesting):
        if model.n > LONGEST_STREAM:
            return f"for a stream of more than {LONGEST_STREAM:,} tests"
        randomly_placed = isinstance(model, Spikes) and not model.is_shared() and 0 < model.count < model.n
        return (
            "for a stream with spikes placed at random (set at=, or use TwoPoint)"
            if randomly_placed
            else None
        )
    if isinstance(procedure, StepUpRule | StepDownRule):
        unequal = isinstance(model, Means) and not _equal_spikes(model.values)
        return f"for {name} under unequal fixed means" if unequal else None
    return None if isinstance(procedure, SingleStepRule) else f"for {name}"


def require_exact_form(model: Model, procedure: Procedure) -> None:
    """Refuses a pair that has no exact form."""
    if obstacle := lacks_exact_form(model, procedure):
        raise InputError(f"There is no exact form {obstacle}; use simulate.")


def _step_groups(model: Model) -> Groups:
    if not isinstance(model, Means):
        return Groups.of(model)
    # Equal spikes share one height. By symmetry, each gets its share of that height's gradient.
    count = jnp.count_nonzero(model.values)
    height = jnp.where(model.values != 0, model.values, 0).sum() / jnp.maximum(count, 1) / model.sigma
    return Groups(jnp.array([count, model.n - count], float), jnp.array([[height], [0]]), jnp.ones((2, 1)))


def _ordered_groups(model: Model, n: int) -> Groups:
    if not isinstance(model, Spikes):
        return Groups.of(model)
    spikes = model.is_spike(jnp.arange(n)) if model.is_shared() else jnp.arange(n) < model.count
    return Groups(jnp.ones(n), jnp.where(spikes, model.height / model.sigma, 0)[:, None], jnp.ones((n, 1)))


@functools.partial(jax.jit, static_argnames="sizes")
def _metrics(model: Model, procedure: Any, scoring: Scoring, ends: Any, sizes: Any) -> Array:
    """Every metric. `sizes` is a battery's `Sizes`, a stream's (n, nodes), or None for a closed form."""
    groups = Groups.of(model)
    totals: Totals
    if isinstance(sizes, Sizes):
        totals = step_rule(_step_groups(model), procedure, sizes)
    elif sizes is None:
        totals = single_step(groups, procedure)
    else:
        totals = stream_totals(
            make_grid(procedure, ends, sizes[1]), _ordered_groups(model, sizes[0]), sizes[0]
        )
    true = totals.rejections - totals.false_rejections
    outcome = Outcome(
        **totals._asdict(), true_rejections=true, **groups.model_outcomes(scoring, procedure.sides)
    )

    def value(metric: Any) -> Array:
        # An undefined power must not spoil the gradients of the other metrics.
        defined = metric.divisor(outcome) != 0
        return jnp.where(
            defined, metric._replace(below=jnp.where(defined, metric.below, 1)).of(outcome), jnp.nan
        )

    return jnp.stack([value(metric) for metric in scoring.metrics(model.sigma).values()])


def _settle(
    model: Model, procedure: Procedure, scoring: Scoring, tolerance: float
) -> tuple[Settled, Callable[..., Array]]:
    """The metrics with their errors, and the differentiable function that gave them."""
    require_exact_form(model, procedure)
    n, (means, counts) = int(model.n), model.marginal() or (np.zeros(1), np.zeros(1))
    model, procedure, scoring = with_array_leaves((model, procedure, scoring))

    def at(ends: Any, sizes: Any) -> Callable[..., Array]:
        return lambda model, procedure: _metrics(model, procedure, scoring, ends, sizes)

    if isinstance(procedure, AlphaInvesting):
        ends = wealth_range(procedure, n, np.abs(means).max() / model.sigma)
        settled = refine(
            lambda nodes: at(ends, (n, nodes))(model, procedure),
            grid_sizes(procedure, ends, [size for size in GRID_SIZES if size * n <= 512 * LONGEST_STREAM]),
            lambda values: tolerance * np.abs(values) + 1e-12,
        )
        function, cancelled = at(ends, (n, settled.size)), 0.0
    else:
        sizes = None if isinstance(procedure, SingleStepRule) else chain_sizes(_step_groups(model), procedure)
        function, held = at(None, sizes), model.sigma * within_reach(means / model.sigma, procedure.sides)
        # A step rule's risk is the sum of the squared means less what rejections save, which can cancel.
        cancelled = 0.0 if sizes is None else 1e-11 * float(counts @ held**2)
        values = np.asarray(function(model, procedure))
        settled = Settled(values, 1e-9 * np.abs(values) + 1e-16, 0, True)
    named, extra = dict(zip(_NAMES, settled.values, strict=True)), dict.fromkeys(_NAMES, 0.0)
    extra["fdr"] = 0 if isinstance(procedure, StepUpRule | StepDownRule) else 2e-6 * abs(named["fdr"])
    extra["risk"], extra["inflation"] = cancelled, cancelled / (model.sigma**2 + named["oracle_risk"])
    return settled._replace(errors=settled.errors + list(extra.values())), function


def _differentiable(model: Model, procedure: Procedure, scoring: Scoring, tolerance: float) -> Array:
    """The metrics under a caller's `jax.grad`, worked out in float64 whatever precision the caller has."""
    traced, fixed = eqx.partition((model, procedure), lambda leaf: isinstance(leaf, jax.core.Tracer))

    def settle(values: Any) -> tuple[Any, Settled, Callable[..., Array]]:
        if checks.is_traced(values):
            raise InputError(
                "exact works under one jax.grad, but not under jit or vmap: its grids depend on the values."
            )
        values = with_array_leaves(values)
        concrete_model, concrete_procedure = eqx.combine(values, fixed)
        return values, *_settle(concrete_model, concrete_procedure, scoring, tolerance)

    @jax.custom_jvp
    def metrics(values: Any) -> Any:
        with jax.enable_x64(True):
            return settle(values)[1].values

    @metrics.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            values, settled, function = settle(primals[0])
            slopes = jax.device_get(
                jax.jacrev(lambda v: function(*eqx.combine(v, with_array_leaves(fixed))))(values)
            )
        pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(tangents), strict=True)
        change = sum(jnp.tensordot(slope, step, jnp.ndim(step), precision="highest") for slope, step in pairs)
        return jnp.asarray(settled.values), jnp.asarray(change)

    return metrics(traced)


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
    model, procedures = require_model(model), procedure_list(procedures)
    scoring = Scoring(eta, oracle=checks.choice("oracle", oracle, ("ideal", "count")))
    tolerance, rows, met = checks.tolerance(tolerance), [], True
    if checks.is_traced((model, procedures)):
        for index, procedure in enumerate(procedures):
            values: Any = _differentiable(model, procedure, scoring, tolerance)
            rows += [
                Row("", str(index), name, value, 0, value, value)
                for name, value in zip(_NAMES, values, strict=True)
            ]
        return Result(tuple(rows), "Traced figures.")
    for procedure in procedures:
        require_exact_form(model, procedure)
    with jax.enable_x64(True), progress_bar("Computing", len(procedures), progress) as report:
        for procedure in procedures:
            settled, labels = _settle(model, procedure, scoring, tolerance)[0], (repr(model), repr(procedure))
            rows += [
                bracketed(*labels, *each) for each in zip(_NAMES, settled.values, settled.errors, strict=True)
            ]
            met &= settled.met
            report(1)
    return Result(tuple(rows), f"Exact; {error_note(met)}")


@functools.partial(jax.jit, static_argnums=(3, 4))
def _stream_risk(model: Model, procedure: AlphaInvesting, ends: Array, n: int, nodes: int) -> Array:
    return stream_loss(make_grid(procedure, ends, nodes), _ordered_groups(model, n), n)


def exact_risks(model: Model, procedures: Sequence[Procedure]) -> Settled | None:
    """The risk of each procedure to a relative 1e-4, or None if one has no exact form within reach."""

    def settle(procedure: Procedure) -> tuple[float, float, bool]:
        if not isinstance(procedure, AlphaInvesting):
            settled, index = _settle(model, procedure, Scoring(), 1e-4)[0], _NAMES.index("risk")
            return settled.values[index], settled.errors[index], settled.met
        require_exact_form(model, procedure)
        leaves = with_array_leaves((model, procedure))
        ends = wealth_range(leaves[1], model.n)
        settled = refine(
            lambda nodes: _stream_risk(*leaves, ends, model.n, nodes),
            grid_sizes(leaves[1], ends, GRID_SIZES[2:]),
            lambda risk: 1e-4 * risk,
        )
        return float(settled.values), float(settled.errors), settled.met

    try:
        values, errors, met = np.array([settle(each) for each in procedures]).T
    except InputError:
        return None
    return Settled(values, errors, 0, bool(met.all()))
