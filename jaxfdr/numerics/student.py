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

from jaxfdr.numerics.runtime import computed_once

_LARGEST_NORMAL = 8.3  # past any draw
_BEND = 6.0  # x = z / sqrt(z² + _BEND²) gives the middle, where the map turns, more of the interval
_REACH = _LARGEST_NORMAL / math.hypot(_LARGEST_NORMAL, _BEND)


def _series(function: Callable[..., Any], degree: int) -> np.ndarray:
    coefficients = chebyshev.chebinterpolate(function, degree)
    coefficients.flags.writeable = False
    return coefficients


def _evaluate(coefficients: Any, x: Array) -> Array:
    """Clenshaw's recurrence on [-1, 1], which stays accurate in float32."""
    first, *others = jnp.asarray(coefficients, x.dtype)
    later = latest = jnp.zeros((), x.dtype)
    for coefficient in reversed(others):
        later, latest = (coefficient - latest) + 2 * x * later, later
    return (first - latest) + x * later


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
    w = computed_once(jnp.sqrt(jnp.float32(df) * jnp.log1p(t * t * jnp.float32(1 / df))))
    x = jnp.minimum(jnp.float32(series[-1]) * (1 - 4 / (w + 4)) - 1, 1)
    return jnp.copysign(w * _evaluate(series[:-1], x), t)
