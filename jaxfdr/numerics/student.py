"""The chi and t laws, as smooth maps to and from the normal.

Each map is a Chebyshev series whose coefficients are data, so a sweep over the samples compiles once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import special

from jaxfdr.numerics.elementary import log_one_plus
from jaxfdr.numerics.fusion import computed_once

_LARGEST_NORMAL = 8.3  # past any draw
_BEND = 6.0  # x = z / sqrt(z² + _BEND²) gives the middle, where the map turns, more of the interval
_REACH = _LARGEST_NORMAL / math.hypot(_LARGEST_NORMAL, _BEND)


def _series(function: Callable[..., Any], degree: int) -> np.ndarray:
    coefficients = chebyshev.chebinterpolate(function, degree)
    coefficients.flags.writeable = False
    return coefficients


def _evaluate(coefficients: Any, x: Array) -> Array:
    """A Chebyshev series on [-1, 1], which stays accurate in float32.

    It is even(y) + x odd(y) for y = 2x² - 1. Clenshaw's recurrences for the two run side by side.
    """
    coefficients, twice_y = jnp.asarray(coefficients, x.dtype), 4 * x * x - 2

    def last_two(terms: Array) -> tuple[Array, Array]:
        later = latest = jnp.zeros((), x.dtype)
        for term in reversed(list(terms)):
            later, latest = (term - latest) + twice_y * later, later
        return later, latest

    even, odd = last_two(coefficients[::2]), last_two(coefficients[1::2])
    return even[0] - twice_y / 2 * even[1] + x * (odd[0] - odd[1])


@functools.lru_cache(maxsize=1024)
def chi_square_series(df: int) -> np.ndarray:
    """For `chi_square`: the log of the quantile that has the same tails as a normal."""

    def log_quantile(x: np.ndarray) -> np.ndarray:
        z = _BEND * _REACH * x / np.sqrt(1 - (_REACH * x) ** 2)
        tail = special.ndtr(-np.abs(z))
        return np.log(
            2 * np.where(z < 0, special.gammaincinv(df / 2, tail), special.gammainccinv(df / 2, tail)) / df
        )

    # The last entry is the mean, so with no degree of freedom the variable is 0.
    return np.append(_series(log_quantile, 24), df) if df else np.zeros(26)


def chi_square(series: Any, normal: Array) -> Array:
    """Chi-square variables from normal ones, to a relative 1e-5 in the far tails and 1e-6 elsewhere."""
    x = computed_once(normal / (_REACH * jnp.sqrt(normal * normal + _BEND**2)))
    return computed_once(jnp.asarray(series[-1], x.dtype) * jnp.exp(_evaluate(series[:-1], x)))


@functools.lru_cache(maxsize=1024)
def z_score_series(df: float) -> np.ndarray:
    """For `z_score`: the ratio of z to w = sqrt(df log(1 + t² / df)), which is near 1, and its last w."""
    last = min(37.0, math.sqrt(100 * df))  # where the p-value leaves float64, or t² leaves float32

    def ratio(x: np.ndarray) -> np.ndarray:
        share = (x + 1) / 2 * last / (last + 4)
        w = 4 * share / (1 - share)
        return -special.ndtri(special.stdtr(df, -np.sqrt(df * np.expm1(w * w / df)))) / w

    return np.append(_series(ratio, 14), 2 * (last + 4) / last)


def z_score(series: Any, df: Any, t: Array) -> Array:
    """The z-score with the same tails as each float32 t."""
    w = computed_once(jnp.sqrt(jnp.float32(df) * log_one_plus(t * t * jnp.float32(1 / df))))
    x = jnp.minimum(jnp.float32(series[-1]) * (1 - 4 / (w + 4)) - 1, 1)
    return computed_once(jnp.copysign(w * _evaluate(series[:-1], computed_once(x)), t))
