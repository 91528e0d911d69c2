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
    if not noncentrality:
        return CubicSpline(z, z).c
    shift, t = abs(noncentrality), np.abs(special.stdtrit(df, special.ndtr(-z[z > 0]))).clip(max=1e150)
    upper, lower = nct.sf(t, df, shift), nct.cdf(t, df, shift)
    toward = np.where(upper < lower, -special.ndtri(upper), special.ndtri(lower))
    away = special.ndtri_exp(_log_far_tail(df, shift, t))
    values = np.concatenate([away[::-1], [-shift], toward]).clip(-_REACH, _REACH)
    return CubicSpline(z, values if noncentrality > 0 else -values[::-1]).c


def _log_far_tail(df: float, shift: float, t: np.ndarray) -> np.ndarray:
    """log P(T < -t), which SciPy's series loses, as an integral over the log of the estimated sigma."""
    nodes = np.linspace(-4.6, 3.2, 300)
    offsets, log_widths = np.sinh(nodes) / df**0.5, np.log(np.cosh(nodes))
    pull = t * (shift + 0.5)
    peak = 2 * df / (pull + np.hypot(pull, 2 * df**0.5 * np.hypot(df**0.5, t)))
    logs = np.log(peak)[:, None] + offsets

    def log_mass(x: np.ndarray) -> np.ndarray:
        return df * (x - np.expm1(2 * x) / 2) + log_widths

    inside = log_mass(logs) + special.log_ndtr(-shift - t[:, None] * np.exp(logs))
    return special.logsumexp(inside, 1) - special.logsumexp(log_mass(offsets))


def probit(tables: Array, z: Array) -> Array:
    """For each table, the x for which P(z-score > z) = P(N(0, 1) > x). The shape is (tables, len(z))."""
    steps = (jnp.clip(z, -_REACH, _REACH - 1e-9) + _REACH) * _PER_UNIT
    cubic, square, linear, constant = jnp.moveaxis(tables[:, :, steps.astype(jnp.int32)], 1, 0)
    offset = (steps - jnp.floor(steps))[None] / _PER_UNIT
    return constant + offset * (linear + offset * (square + offset * cubic))
