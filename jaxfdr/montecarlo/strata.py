"""Stratifies common factors, which cause nearly all the variance of a large battery.

The replicates are dealt in turn to independent series. Each series takes its factors from an evenly spread
sequence with a random shift, so a run of any length is stratified, and the spread between the series gives
its standard error. The factors come from a wider normal, as the tails matter most, and weights undo that.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import Draws

SERIES = 256
_LARGEST_WEIGHT = 1.5


def _strides(count: int) -> np.ndarray:
    """Powers of the root of x^(count + 1) = x + 1, which for one factor is the golden ratio."""
    root = 2.0
    for _ in range(100):
        root = (1 + root) ** (1 / (count + 1))
    return root ** -np.arange(1.0, count + 1)


def stratified_normals(draws: Draws, count: int) -> tuple[Array, Array]:
    """`count` factors for each replicate, and its weight."""
    shifts = dataclasses.replace(draws, replicates=draws.replicates % SERIES).at(0, count).uniform()
    places = (shifts + _strides(count)[:, None] * (draws.replicates // SERIES).astype(float)[None]) % 1
    normals, width = gaussian.precise_cutoff(places.clip(2.0**-53), sides=1), _LARGEST_WEIGHT ** (1 / count)
    return width * normals, _LARGEST_WEIGHT * jnp.exp((1 - width**2) * (normals**2).sum(0) / 2)


def series_sums(values: Array, weights: Array, replicates: Array) -> Array:
    """For each series, the weighted sum of each row of `values`, and last the sum of the weights."""
    terms = jnp.where(weights[None] > 0, jnp.vstack([values * weights[None], weights]), 0)
    series, rows = (replicates % SERIES).astype(int), terms.T

    # A CPU kernel cannot hold a scatter, but it can hold a loop.
    def add(lane: Array, sums: Array) -> Array:
        return lax.dynamic_update_index_in_dim(sums, sums[series[lane]] + rows[lane], series[lane], 0)

    return lax.platform_dependent(
        jnp.zeros((SERIES, len(terms))),
        cpu=lambda zeros: lax.fori_loop(0, len(series), add, zeros),
        default=lambda zeros: zeros.at[series].add(rows),
    )


def stratified_means(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The means, the covariance of their errors, and its degrees of freedom."""
    sums = sums[sums[:, -1] > 0]
    totals, weights = sums[:, :-1], sums[:, -1:]
    means = totals.sum(0) / weights.sum()
    errors = (totals - weights * means) / weights.sum()
    return means, errors.T @ errors * (len(sums) / (len(sums) - 1)), len(sums) - 1
