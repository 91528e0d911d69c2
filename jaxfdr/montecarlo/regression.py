"""Streaming selection in many simulated regressions at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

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
    return jnp.broadcast_to(source.draw(here, source.init(here))[0][:size], (size, draws.lanes)).T.astype(
        float
    )


def _columns(model: Regression, n: int, draws: Draws, key: Array) -> Array:
    """One replicate's design, shaped (n, rows). Its observations are the lanes, under its own key."""
    if not isinstance(model.design, Noise):
        return jnp.eye(n, model.rows)
    own = dataclasses.replace(draws, key=key, replicates=jnp.arange(model.rows, dtype=jnp.uint32))
    return _whole(model.design, own, n).T / model.rows**0.5


def select(stream: Stream, columns: Array, y: Array, sigma: float | None) -> tuple[Array, Array]:
    """Which columns are accepted, and the residual of their fit. The rest are kept orthogonal to it."""
    n, rows = columns.shape
    least, perfect = NOTHING_LEFT * (columns**2).sum(1), NOTHING_LEFT * (y @ y)

    def accept_next(carry: Any) -> Any:
        state, start, accepted, columns, residual = carry
        squares, left = (columns**2).sum(1), residual @ residual
        freedom = rows - 1.0 - accepted.sum()
        testable = (squares > least) & (sigma is not None or (freedom > 0) & (left > perfect))
        effects = jnp.where(testable, columns @ residual / jnp.sqrt(squares), jnp.nan)

        def pvalue_at(index: Array) -> Array:
            pvalue = partial_pvalue(
                jnp.nan_to_num(effects[index]), left, jnp.maximum(freedom, 1), sigma, stream.sides, betainc
            )
            return jnp.where(testable[index], pvalue, jnp.nan)

        state, start, found, _ = until_rejection(stream, state, pvalue_at, start, n)
        new = jnp.where(found, columns[start - 1] / jnp.sqrt(squares[start - 1]), 0)
        columns, residual = columns - jnp.outer(columns @ new, new), residual - (residual @ new) * new
        return state, start, accepted.at[start - 1].set(found), columns, residual

    start = stream.init(), jnp.int64(0), jnp.zeros(n, bool), columns, y
    _, _, accepted, _, residual = lax.while_loop(lambda carry: carry[1] < n, accept_next, start)
    return accepted, residual


def run_regressions(
    model: Regression, n: int, families: Sequence[Stream], draws: Draws, scorer: Scorer
) -> Array:
    """Outcomes shaped (procedures, fields, lanes), in units of sigma."""

    scoring, layout = scorer.scoring, scorer.layout

    def one_replicate(each: tuple[Array, Array, Array]) -> Array:
        beta, noise, key = each
        columns = _columns(model, n, draws, key)

        def outcome(stream: Stream) -> Array:
            accepted, residual = select(
                stream, columns, beta @ columns + noise, 1.0 if model.known_sigma else None
            )
            null, loss = is_null(beta, stream.sides), ((noise - residual) ** 2).sum()
            sums = (
                loss,
                accepted.sum(),
                (accepted & null).sum(),
                scoring.oracle_loss_of(beta).sum(),
                (~null).sum(),
            )
            return jnp.stack(Outcome.from_sums(*jnp.array(sums)))

        return jnp.concatenate([map_family(outcome, family) for family in families])

    betas = _whole(model.coefficients, draws.part(MEAN_PART), n) / model.sigma
    inputs = (
        betas,
        _whole(model.noise, draws.part(NOISE_PART), model.rows),
        draws.part(DESIGN_PART).lane_keys(),
    )
    # A core takes one replicate at a time, so none waits for another's loop. A GPU takes them all.
    outcomes = jax.vmap(one_replicate)(inputs) if layout.on_accelerator else lax.map(one_replicate, inputs)
    return jnp.moveaxis(outcomes, 0, -1)
