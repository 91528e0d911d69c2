"""Normal tails, and the risk of estimating a mean by y when a test rejects and by 0 otherwise.

The `fast_` functions serve simulation. They keep a relative accuracy near 1e-6 down to the smallest
float64 level, at the cost of a short float32 polynomial. The `precise_` ones keep 1e-12, for counts of
up to 1e15 tests, and are several times as fast on a CPU as JAX's own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from scipy import special

from jaxfdr.numerics.elementary import aligned, exp2, log, polynomial_fit, power_of_two
from jaxfdr.numerics.fusion import computed_once, computed_together

#: Levels and simulated p-values are held at or above this, just over float64's smallest normal number.
SMALLEST_LEVEL = 1e-307


def score(z: Array, sides: int) -> Array:
    """What a test compares with its cutoff."""
    return jnp.abs(z) if sides == 2 else z


def upper_tail(z: Any) -> Array:
    """P(N(0, 1) > z)."""
    return lax.erfc(z * math.sqrt(0.5)) / 2


def density(z: Any) -> Array:
    """The N(0, 1) density."""
    return jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def pvalue(z: Any, sides: int) -> Array:
    """The p-value of a z-score."""
    return sides * upper_tail(score(z, sides))


def cutoff(level: Array, sides: int) -> Array:
    """The score whose p-value is `level`."""
    return -ndtri(level / sides)


def finite_cutoff(level: Any, sides: int, cutoff: Callable[..., Array] = cutoff) -> Array:
    """`cutoff`, with a number below every mean for one side at level 1, where -inf makes a risk NaN."""
    below_one = cutoff(jnp.minimum(level, 1 - 2.0**-53), sides)
    return below_one if sides == 2 else jnp.where(level >= 1, -1e12, below_one)


class TestTerms(NamedTuple):
    """The chances that a test rejects and does not, and E[squared error; it rejects]."""

    power: Array
    miss: Array
    kept: Array


def _tail_and_density(z: Array) -> tuple[Array, Array]:
    return upper_tail(z), density(z)


def test_terms(
    mean: Any, threshold: Any, sides: int, shrink: Any = 0, normal: Callable[..., Any] = _tail_and_density
) -> TestTerms:
    """For y ~ N(mean, 1), which is moved toward 0 by `shrink` when its score reaches `threshold`."""
    mean, threshold = aligned(mean, threshold)
    # Both the power and its complement come from a small tail, so mean² × miss never cancels.
    near = threshold - score(mean, sides)
    small, height = normal(jnp.where(near > 0, near, -near))
    power = jnp.where(near > 0, small, 1 - small)
    miss = jnp.where(near > 0, 1 - small, small)
    edges = (near - 2 * shrink) * height
    if sides == 2:
        far = threshold + jnp.abs(mean)
        beyond, height = normal(far)
        power, miss = power + beyond, miss - beyond
        edges = edges + (far - 2 * shrink) * height
    return TestTerms(power, miss, edges + (1 + shrink * shrink) * power)


def testimator(
    mean: Any, threshold: Any, sides: int, shrink: Any = 0, normal: Callable[..., Any] = _tail_and_density
) -> tuple[Array, Array]:
    """The power and squared-error risk of that estimator, which is 0 when the test does not reject."""
    mean, threshold = aligned(mean, threshold)
    terms = test_terms(mean, threshold, sides, shrink, normal)
    return terms.power, mean * mean * terms.miss + terms.kept


# With w = -log p, the two-sided cutoff runs from 1.25 w to sqrt(2 w). Its ratio to w r², where
# r = (w + 0.75)^(-1/4), is smooth in r over the whole range of float64.
_SHIFT = 0.75
_cutoff_ratio = polynomial_fit(
    lambda r: -special.ndtri_exp(_SHIFT - r**-4 - math.log(2)) / (r**-2 - _SHIFT * r**2),
    (710 + _SHIFT) ** -0.25,
    _SHIFT**-0.25,
    degree=10,
)
# The two-sided p-value is exp(-z²/2) t times a smooth function of t = 4 / (4 + z).
_tail_ratio = polynomial_fit(lambda t: special.erfcx((4 / t - 4) / math.sqrt(2)) / t, 4 / 42, 1, degree=9)
_exp_near_zero = polynomial_fit(np.exp, -0.35, 0.35, degree=6)
_LEADING_LOG_2 = round(math.log(2) * 4096) / 4096


def fast_cutoff(level: Array, sides: int) -> Array:
    """`cutoff` as a float32, for a level of either precision."""
    both_tails = level if sides == 2 else 2 * jnp.minimum(level, 1 - level)
    w = -log(jnp.minimum(both_tails, 1)).astype(jnp.float32)
    r_squared = lax.rsqrt(w + _SHIFT)
    size = jnp.where(both_tails > 0, w * r_squared * _cutoff_ratio(jnp.sqrt(r_squared)), jnp.inf)
    return size if sides == 2 else jnp.where(level > 0.5, -size, size)


def fast_pvalue(z: Array, sides: int) -> Array:
    """`pvalue` of a float32 z-score, as a float64 of at least `SMALLEST_LEVEL`."""
    size = jnp.minimum(jnp.abs(z.astype(jnp.float32)), 38)
    # exp(-z²/2) is 2^-halvings exp(rest). The rest is a small difference of large products, which are
    # exact in float32 for the leading 12 bits of z and of log 2.
    halvings = jnp.round(size * size * (0.5 / math.log(2)))
    leading = lax.bitcast_convert_type(lax.bitcast_convert_type(size, jnp.int32) & -(1 << 12), jnp.float32)
    rest = halvings * _LEADING_LOG_2 - 0.5 * leading * leading
    rest += halvings * (math.log(2) - _LEADING_LOG_2) - 0.5 * (size - leading) * (size + leading)
    t = 4 / (4 + size)
    rest, t, halvings = computed_together(rest, t, halvings)
    growth, ratio = computed_together(_exp_near_zero(rest), t * _tail_ratio(t))
    p = (growth * ratio).astype(jnp.float64) * power_of_two(-halvings.astype(jnp.float64))
    return jnp.clip(p if sides == 2 else jnp.where(z > 0, p / 2, 1 - p / 2), SMALLEST_LEVEL, 1)


_precise_ratio = polynomial_fit(
    lambda t: special.erfcx((4 / t - 4) / math.sqrt(2)) / (2 * t), 4 / 42, 1, degree=19
)


def precise_density(z: Array) -> Array:
    return exp2(z * z * (-0.5 / math.log(2))) * (2 * math.pi) ** -0.5


def _mills_ratio(z: Array) -> Array:
    """The upper tail over the density."""
    t = 4 / (4 + jnp.minimum(z, 38))
    return (2 * math.pi) ** 0.5 * t * _precise_ratio(t)


def precise_tail(z: Array) -> Array:
    """`upper_tail` of a float64 that is at least 0."""
    return precise_density(z) * _mills_ratio(z)


def _precise_tail_and_density(z: Array) -> tuple[Array, Array]:
    height = computed_once(precise_density(z))
    return computed_once(height * _mills_ratio(z)), height


def precise_testimator(mean: Any, threshold: Any, sides: int, shrink: Any = 0) -> tuple[Array, Array]:
    """`testimator` in float64."""
    return testimator(mean, threshold, sides, shrink, _precise_tail_and_density)


def precise_cutoff(level: Array, sides: int) -> Array:
    """`cutoff` of a float64, by one of Halley's steps from `fast_cutoff`."""
    level = jnp.minimum(level, 1)
    tail = level / 2 if sides == 2 else jnp.minimum(level, 1 - level)
    z = computed_once(fast_cutoff(2 * tail, 2).astype(float))
    step = computed_once(_mills_ratio(z) - tail / precise_density(z))
    size = jnp.where(tail > SMALLEST_LEVEL, jnp.maximum(z + step * (1 + z * step / 2), 0), jnp.inf)
    return jnp.where(level == 1, 0, size) if sides == 2 else jnp.where(level > 0.5, -size, size)
