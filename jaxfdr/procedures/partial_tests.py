"""The test of one more column in a least-squares fit. Selection on data and in simulation share it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.decide import step_unless_missing

#: A column is collinear, or a fit perfect, when this share of its sum of squares is all that is left.
NOTHING_LEFT = 1e-22


def partial_pvalue(
    effect: Any, residual_squares: Any, freedom: Any, sigma: Any, sides: int, beta: Any
) -> Any:
    """The p-value of `effect`: the residual's inner product with the column's new part, at length 1.

    `freedom` is that of the larger model. A known `sigma` gives a z-test, and None the t-test, for which
    `beta` is SciPy's or JAX's incomplete beta function.
    """
    xp = effect.__array_namespace__()
    if sigma is not None:
        return xp.asarray(gaussian.pvalue(effect / sigma, sides))
    two_sided = beta(freedom / 2, 0.5, xp.clip(1 - effect * effect / residual_squares, 0, 1))
    return two_sided if sides == 2 else xp.where(effect > 0, two_sided / 2, 1 - two_sided / 2)


def until_rejection(
    stream: Stream,
    state: Any,
    pvalue_at: Callable[[Array], Array],
    start: Any,
    stop: Any,
    log: Array | None = None,
) -> tuple[Any, Array, Array, Array | None]:
    """Tests from `start` on. Returns the state, the next candidate, and whether the last one rejected.

    A `log` shaped (candidates, 2) gets each level and the wealth after it.
    """

    def test(carry: Any) -> Any:
        state, index, _, log = carry
        pvalue = pvalue_at(index)
        state, level = step_unless_missing(stream, state, pvalue)
        log = None if log is None else log.at[index].set(jnp.stack([level, stream.wealth(state)]))
        return state, index + 1, pvalue <= level, log

    return lax.while_loop(
        lambda carry: (carry[1] < stop) & ~carry[2], test, (state, start, jnp.array(False), log)
    )
