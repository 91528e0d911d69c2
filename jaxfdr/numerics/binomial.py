"""Binomial draws for up to 10^15 trials, in whole vectors.

Small means invert the distribution function, and others use Hörmann's (1993) transformed rejection. Its test
is written in differences from the mode, as the usual logs of factorials would cancel to nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.numerics.elementary import exp2, log, log_ratio
from jaxfdr.numerics.fusion import computed_once

_LEAST_REJECTED_MEAN = 10  # the hat holds from here on
_USUAL_TERMS, _MOST_TERMS = 22, 52  # a smaller mean reaches the second with a chance under 2^-60
_LOG2_E = 1.4426950408889634
_STIRLING_SERIES = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188
_STIRLING_ERRORS = 0.08106146679532726, 0.04134069595540929, 0.02767792568499834, 0.02079067210376509

#: Uniforms in the shape of the draws, which are independent from one channel to the next.
Uniforms = Callable[[Any], Array]


def binomial(uniform: Uniforms, trials: Array, successes: Array, failures: Array) -> Array:
    """The successes in that many trials, as floats, at odds of `successes` to `failures`.

    Odds keep the precision of a chance that is near 1.
    """
    rarer, commoner = jnp.minimum(successes, failures), jnp.maximum(successes, failures)
    odds = computed_once(rarer / jnp.maximum(commoner, 1e-300))
    is_large = trials * odds >= _LEAST_REJECTED_MEAN * (1 + odds)
    needs_inversion = (~is_large & (trials * odds > 0)).any()
    count = lax.cond(
        needs_inversion,
        lambda: _by_inversion(uniform(0), jnp.where(is_large, 0, trials), odds),
        lambda: 0 * odds,
    )
    count = lax.cond(
        is_large.any(),
        lambda: _by_rejection(uniform, trials, odds, jnp.where(is_large, -1, count)),
        lambda: count,
    )
    return jnp.where(successes > failures, trials - count, count)


def _by_inversion(uniform: Array, trials: Array, odds: Array) -> Array:
    first_mass = computed_once(exp2(-_LOG2_E * trials * log_ratio(odds, jnp.ones_like(odds))))
    growth = (trials + 1) * odds

    def searched(terms: int) -> Array:
        mass, left, count = first_mass, uniform, jnp.zeros_like(uniform)
        for k in range(1, terms + 1):
            left -= mass
            count = jnp.where(left > 0, k, count)
            mass *= growth * (1 / k) - odds
        return count

    def searched_on() -> Array:
        count = searched(_MOST_TERMS)
        # The masses may add up to a rounding error less than 1.
        return jnp.where(count < _MOST_TERMS, jnp.minimum(count, trials), 0)

    count = searched(_USUAL_TERMS)
    return lax.cond((count == _USUAL_TERMS).any(), searched_on, lambda: jnp.minimum(count, trials))


def _stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula, for a whole x, to 10^-10."""
    inverse, error = 1 / x, 0.0
    for coefficient in reversed(_STIRLING_SERIES):
        error = coefficient + inverse * inverse * error  # type: ignore[assignment]
    found = inverse * error
    for small, exact in enumerate(_STIRLING_ERRORS, 1):
        found = jnp.where(x == small, exact, found)
    return found


class _Hat(NamedTuple):
    """In the paper's letters, `width` is b, `bend` a, `centre` c less the mode, and `height` α."""

    mode: Array
    centre: Array
    width: Array
    bend: Array
    height: Array
    slope: Array
    mode_error: Array


def _hat(trials: Array, odds: Array) -> _Hat:
    chance = odds / (1 + odds)
    spread = computed_once(jnp.sqrt(trials * odds) / (1 + odds))
    mode = computed_once(jnp.floor((trials + 1) * chance))
    width = 1.15 + 2.53 * spread
    return _Hat(
        mode,
        trials * chance - mode + 0.5,
        width,
        -0.0873 + 0.0248 * width + 0.01 * chance,
        (2.83 + 5.1 / width) * spread,
        log(odds * (trials - mode + 1) / (mode + 1)),
        _stirling_error(mode + 1) + _stirling_error(trials - mode + 1),
    )


def _by_rejection(uniform: Uniforms, trials: Array, odds: Array, count: Array) -> Array:
    """Fills in the counts that are negative."""
    hat = _hat(trials, odds)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        channel, count = state
        u = uniform(channel) - 0.5
        steepness = 1 / (0.5 - jnp.abs(u))
        offset = computed_once(jnp.floor((2 * hat.bend * steepness + hat.width) * u + hat.centre))
        height = computed_once(log(uniform(channel + 1) * hat.height / (hat.bend * steepness**2 + hat.width)))
        k, rest = hat.mode + offset, trials - hat.mode - offset
        gained = computed_once((k + 0.5) * log_ratio(offset, hat.mode + 1) + _stirling_error(k + 1))
        lost = computed_once(
            (rest + 0.5) * log_ratio(-offset, trials - hat.mode + 1) + _stirling_error(rest + 1)
        )
        accepted = (k >= 0) & (rest >= 0) & (height <= offset * hat.slope + hat.mode_error - gained - lost)
        return channel + 2, jnp.where((count < 0) & accepted, k, count)

    return lax.while_loop(lambda state: (state[1] < 0).any(), attempt, (jnp.uint32(1), count))[1]
