"""Sums and centred products of per-replicate outcomes, which merge without loss."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Moments(NamedTuple):
    """Float64 throughout, so that sums of counts are exact. Holds JAX or NumPy arrays."""

    size: Any
    sums: Any
    products: Any

    @staticmethod
    def empty(variables: int) -> "Moments":
        return Moments(jnp.zeros(()), jnp.zeros(variables), jnp.zeros((variables, variables)))

    @staticmethod
    def of(values: Array, counted: Array) -> "Moments":
        """The moments of those columns of `values` that `counted` marks."""
        size, sums = counted.sum(dtype=jnp.float64), jnp.where(counted, values, 0).sum(1)
        centred = jnp.where(counted, values - (sums / size)[:, None], 0)
        return Moments(size, sums, centred @ centred.T)

    def merged(self, other: "Moments") -> "Moments":
        """Chan's update. `other` must not be empty."""
        size = self.size + other.size
        gap = other.sums / other.size - self.sums / self.size.clip(1)
        between = gap[:, None] * gap * (self.size * other.size / size)
        return Moments(size, self.sums + other.sums, self.products + other.products + between)
