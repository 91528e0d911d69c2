"""The tails of a noncentral t, as a function of the z-score that has the same tails under the null."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

LARGEST_NONCENTRALITY = 30
_REACH, _PER_UNIT = 37, 32


@functools.lru_cache(maxsize=256)
def probit_table(df: float, noncentrality: float) -> np.ndarray:
    """For `probit`: a cubic spline, with four coefficients for each step."""
    from scipy.interpolate import CubicSpline
    from scipy.stats import nct

    z = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) / _PER_UNIT
    values = z
    if noncentrality:
        t = np.copysign(special.stdtrit(df, special.ndtr(-np.abs(z))), z)
        upper, lower = nct.sf(t, df, noncentrality), nct.sf(-t, df, -noncentrality)
        values = np.where(upper < lower, -special.ndtri(upper), special.ndtri(lower)).clip(-_REACH, _REACH)
    return CubicSpline(z, values).c


def probit(tables: Array, z: Array) -> Array:
    """For each table, the x for which P(z-score > z) = P(N(0, 1) > x). The shape is (tables, len(z))."""
    steps = (jnp.clip(z, -_REACH, _REACH - 1e-9) + _REACH) * _PER_UNIT
    cubic, square, linear, constant = jnp.moveaxis(tables[:, :, steps.astype(jnp.int32)], 1, 0)
    offset = (steps - jnp.floor(steps))[None] / _PER_UNIT
    return constant + offset * (linear + offset * (square + offset * cubic))
