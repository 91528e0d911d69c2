"""Streaming selection in many simulated regressions at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc

from jaxfdr.draws import Draws
from jaxfdr.metrics import Outcome, is_null
from jaxfdr.models.noise import Noise
from jaxfdr.models.regression import Regression
from jaxfdr.montecarlo.dense import MEAN_PART, NOISE_PART, map_family
from jaxfdr.montecarlo.tally import Scorer
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.partial_tests import NOTHING_LEFT, partial_pvalue, until_rejection

DESIGN_PART = 4


def _whole(source: Any, draws: Draws, size: int) -> Array:
    """All `size` values of a model or noise, shaped (lanes, size)."""
    here = draws.covering(size)
    values, _ = source.draw(here, source.init(here))
    return jnp.broadcast_to(values[:size], (size, draws.lanes)).T.astype(float)


def _columns(model: Regression, n: int, draws: Draws, key: Array) -> Array:
    """One replicate's design, shaped (n, rows). Its observations are the lanes, under its own key."""
    if not isinstance(model.design, Noise):
        return jnp.eye(n, model.rows)
    own = dataclasses.replace(draws, key=key, replicates=jnp.arange(model.rows, dtype=jnp.uint32))
    return _whole(model.design, own, n).T / model.rows**0.5


class _Fit(NamedTuple):
    """A selection before candidate `next`. The columns are kept orthogonal to those accepted."""

    state: Any
    next: Array
    accepted: Array
    columns: Array
    residual: Array


def select(stream: Stream, columns: Array, y: Array, sigma: float | None) -> _Fit:
    """The fit after every column has been tested."""
    n, rows = columns.shape
    collinear = NOTHING_LEFT * (columns**2).sum(1)
    perfect = NOTHING_LEFT * (y @ y)

    def accept_next(fit: _Fit) -> _Fit:
        squares = (fit.columns**2).sum(1)
        left = fit.residual @ fit.residual
        freedom = rows - 1.0 - fit.accepted.sum()
        testable = (squares > collinear) & (sigma is not None or (freedom > 0) & (left > perfect))
        effects = jnp.where(testable, fit.columns @ fit.residual / jnp.sqrt(squares), 0)

        def pvalue_at(index: Array) -> Array:
            pvalue = partial_pvalue(
                effects[index], left, jnp.maximum(freedom, 1), sigma, stream.sides, betainc
            )
            return jnp.where(testable[index], pvalue, jnp.nan)

        state, end, found, _ = until_rejection(stream, fit.state, pvalue_at, fit.next, n)
        new = jnp.where(found, fit.columns[end - 1] / jnp.sqrt(squares[end - 1]), 0)
        columns = fit.columns - jnp.outer(fit.columns @ new, new)
        residual = fit.residual - (fit.residual @ new) * new
        return _Fit(state, end, fit.accepted.at[end - 1].set(found), columns, residual)

    start = _Fit(stream.init(), jnp.int64(0), jnp.zeros(n, bool), columns, y)
    return lax.while_loop(lambda fit: fit.next < n, accept_next, start)


def run_regressions(
    model: Regression, n: int, families: Sequence[Stream], draws: Draws, scorer: Scorer
) -> Array:
    """Outcomes shaped (procedures, fields, lanes), in units of sigma."""
    sigma = 1.0 if model.known_sigma else None

    def one_replicate(each: tuple[Array, Array, Array]) -> Array:
        beta, noise, key = each
        columns = _columns(model, n, draws, key)
        oracle_loss = scorer.scoring.oracle_loss_of(beta)

        def outcome(stream: Stream) -> Array:
            fit = select(stream, columns, beta @ columns + noise, sigma)
            null = is_null(beta, stream.sides)
            terms = (noise - fit.residual) ** 2, fit.accepted, fit.accepted & null, oracle_loss, ~null
            return jnp.stack(Outcome.from_sums(*(term.sum(dtype=float) for term in terms)))

        return jnp.concatenate([map_family(outcome, family) for family in families])

    betas = _whole(model.coefficients, draws.part(MEAN_PART), n) / model.sigma
    noises = _whole(model.noise, draws.part(NOISE_PART), model.rows)
    inputs = betas, noises, draws.part(DESIGN_PART).lane_keys()
    # A core takes one replicate at a time, so none waits for another's loop. A GPU takes them all.
    at_once = scorer.layout.on_accelerator
    outcomes = jax.vmap(one_replicate)(inputs) if at_once else lax.map(one_replicate, inputs)
    return jnp.moveaxis(outcomes, 0, -1)
