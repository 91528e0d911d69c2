"""The density of z-scores, as a mixture of unit normals that EM fits to their histogram.

Unlike a spline through the histogram, such a mixture cannot ring around outliers or empty bins.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.numerics.elementary import exp2, log

_EDGE = 10
_ATOMS = np.linspace(-_EDGE, _EDGE, 41)
_BINS = np.linspace(-_EDGE, _EDGE, 101)
_KNOTS = np.linspace(-_EDGE, _EDGE, 201)
# With momentum, these go as far as 200 plain steps. To stop there keeps the mixture smooth.
_EM_STEPS = 36


def _place(z: Array, grid: np.ndarray) -> Array:
    """Where z lies on an even grid, counted in its steps."""
    return (jnp.clip(z, -_EDGE, _EDGE) + _EDGE) * (1 / (grid[1] - grid[0]))


def _weights(sample: Array) -> Array:
    is_present = ~jnp.isnan(sample)
    bins = jnp.where(is_present, _place(sample, _BINS) + 0.5, len(_BINS)).astype(jnp.int32)
    counts = jnp.zeros(len(_BINS) + 1, jnp.int32).at[bins].add(1, mode="promise_in_bounds")[:-1]
    shares = counts.astype(sample.dtype) / counts.sum()
    kernel = np.exp(-((_BINS[:, None] - _ATOMS[None]) ** 2) / 2).clip(min=1e-30)

    def improve(roots: tuple[Array, Array], momentum: Array) -> tuple[tuple[Array, Array], None]:
        # Nesterov's momentum acts on the roots of the weights, which no step can then make negative.
        ahead = (roots[0] + momentum * (roots[0] - roots[1])) ** 2 + 1e-100
        return (jnp.sqrt(ahead * ((shares / (ahead @ kernel.T)) @ kernel)), roots[0]), None

    start, steps = jnp.full(len(_ATOMS), len(_ATOMS) ** -0.5, sample.dtype), np.arange(_EM_STEPS)
    return lax.scan(improve, (start, start), jnp.maximum((steps - 2) / (steps + 1), 0))[0][0] ** 2


def null_over_density(sample: Array, z: Array) -> Array:
    """The N(0, 1) density at each z, over the density that is fitted to `sample`."""
    ratios = _weights(sample) @ np.exp(_ATOMS[:, None] * _KNOTS[None] - _ATOMS[:, None] ** 2 / 2)
    logs, place = log(ratios) / np.log(2), _place(z, _KNOTS)
    knot = jnp.minimum(jnp.nan_to_num(place), len(_KNOTS) - 2).astype(jnp.int32)
    below, above = (logs.at[each].get(mode="promise_in_bounds") for each in (knot, knot + 1))
    return exp2(-below - (place - knot) * (above - below))
