"""Polynomials, 2^x and log x, in forms that a CPU runs on whole vectors.

XLA's own float64 exp divides, and its log takes one number at a time under JAX 0.10.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial

from jaxfdr.numerics.fusion import computed_once


def aligned(*arrays: Any) -> list[Any]:
    """The arrays with leading axes added, so that all have one rank and their last axes line up."""
    rank = max(map(jnp.ndim, arrays))
    return [each[(None,) * (rank - jnp.ndim(each))] if jnp.ndim(each) else each for each in arrays]


def group_of(sizes: Any, positions: Array) -> Array:
    """The group at each position, for consecutive groups of these sizes. The last one runs on."""
    return jnp.searchsorted(jnp.cumsum(sizes)[:-1], positions, side="right")


def polynomial_fit(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int
) -> Callable[[Array], Array]:
    """The Chebyshev interpolant of `function` on [low, high], evaluated in its argument's precision."""
    centre = (low + high) / 2
    fit = Chebyshev.interpolate(lambda x: function(centre + x), degree, [low - centre, high - centre])
    coefficients = fit.convert(kind=Polynomial).coef.tolist()

    def evaluate(x: Array) -> Array:
        # Estrin's scheme joins neighbouring terms, so few products wait for each other.
        power = x - centre
        terms: list[Any] = coefficients
        while len(terms) > 1:
            joined = [even + odd * power for even, odd in zip(terms[::2], terms[1::2], strict=False)]
            terms = joined + terms[2 * len(joined) :]
            power = power * power
        return terms[0]

    return evaluate


_exp2_near_zero = polynomial_fit(np.exp2, -0.5, 0.5, degree=10)
# log m = 2 atanh(s) for s = (m - 1) / (m + 1), and s² < 0.03 for m between √½ and √2.
_atanh_ratio = polynomial_fit(lambda s: 2 * np.arctanh(np.sqrt(s)) / np.sqrt(s), 0, 0.03, degree=7)
_log_ratio = polynomial_fit(lambda x: np.log1p(x) / x, 0, 0.5, degree=6)
_near_one_ratio = polynomial_fit(lambda x: np.log1p(x) / x, 0.5**0.5 - 1, 2**0.5 - 1, degree=8)
_log2_ratio = polynomial_fit(lambda x: np.log1p(x) / (x * np.log(2)), 0, 1, degree=17)


def log2_one_plus(x: Array) -> Array:
    """log2(1 + x), for x between 0 and 1. XLA's own log1p is scalar on a CPU, and 5 times slower."""
    x = computed_once(x)  # the polynomial is a long chain even without the work behind x
    return x * _log2_ratio(x)


def log_one_plus(x: Array) -> Array:
    """log(1 + x), for a float32 x of at least 0."""
    return jnp.where(x < 0.5, x * _log_ratio(x), jnp.log(1 + x))


def power_of_two(exponent: Array) -> Array:
    """2^exponent for a whole float, and 0 below the normal range."""
    form = jnp.finfo(exponent.dtype)
    bias = form.maxexp - 1
    # Adding 2^nmant leaves a whole number in the last bits, which is cheaper than converting it.
    biased = jnp.where(exponent < -bias, -bias, exponent) + (2.0**form.nmant + bias)
    bits = lax.bitcast_convert_type(biased, f"int{form.bits}")
    return lax.bitcast_convert_type(bits << form.nmant, exponent.dtype)


def exp2(x: Array) -> Array:
    """2^x, for x up to 1023."""
    x = jnp.where(x < -2048, -2048, x)
    whole = jnp.round(x)
    return _exp2_near_zero(x - whole) * power_of_two(whole)


def log(x: Array) -> Array:
    """log x, for x between 1e-307 and 1e307."""
    if x.dtype != jnp.float64:
        return jnp.log(x)
    exponent = _nearest_exponent(x)
    mantissa = x * power_of_two(-exponent)
    return _log_from(exponent, (mantissa - 1) / (mantissa + 1))


def quick_log(x: Array) -> Array:
    """log x for a positive normal float32. It has no derivative, and none of the special cases of XLA's."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - np.float32(math.sqrt(0.5)).view(np.int32)) >> 23
    change = lax.bitcast_convert_type(bits - (exponent << 23), jnp.float32) - 1
    return change * _near_one_ratio(change) + exponent.astype(jnp.float32) * math.log(2)


def log_ratio(change: Array, base: Array) -> Array:
    """log(1 + change / base) in float64, at full relative precision for a small change."""
    exponent = _nearest_exponent(1 + change * (1 / base))
    scaled = base * power_of_two(exponent)
    return _log_from(exponent, (change + (base - scaled)) / (change + base + scaled))


def _nearest_exponent(x: Array) -> Array:
    """It leaves a mantissa between √½ and √2, so that nothing cancels near x = 1."""
    above_root_half = lax.bitcast_convert_type(x, jnp.int64) - np.float64(math.sqrt(0.5)).view(np.int64)
    return (above_root_half >> jnp.finfo(x.dtype).nmant).astype(jnp.int32).astype(x.dtype)


def _log_from(exponent: Array, s: Array) -> Array:
    return exponent * math.log(2) + s * _atanh_ratio(s * s)
