"""The groups of a block of replicates, once the factors are drawn. Arrays are shaped (groups, lanes)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfdr.numerics import gaussian, noncentral
from jaxfdr.numerics.fusion import computed_once

_NEVER_QUITE_ZERO = 1e-300


class Conditional(NamedTuple):
    """A test is mean + shift + spread × N(0, 1), or a noncentral t if there are `tables`."""

    means: Array
    shifts: Array
    spreads: Array
    tables: Array | None

    def edges(self, cutoff: Array, sides: int) -> list[tuple[Array, Array]]:
        """For each side, how many spreads out the cutoff is, and the shift in that direction."""

        def distance(z: Array) -> Array:
            if self.tables is not None:
                return noncentral.probit(self.tables, z)
            return (z[None] - self.means - self.shifts) * (1 / self.spreads)

        return [(sign * distance(sign * cutoff), sign * self.shifts) for sign in (1, -1)[:sides]]

    def share(self, cutoff: Array, sides: int) -> Array:
        """The chance of reaching the cutoff. One above a half has 1 taken off, which keeps its precision."""
        (near, _), *others = self.edges(cutoff, sides)
        beyond = 0.0
        if others:
            near, far = jnp.minimum(near, others[0][0]), jnp.maximum(near, others[0][0])
            beyond = computed_once(gaussian.precise_tail(far))  # type: ignore[assignment]
        small = computed_once(gaussian.precise_tail(jnp.abs(near)))
        return jnp.where(near > 0, small + beyond, jnp.minimum(beyond - small, -_NEVER_QUITE_ZERO))

    def kept_loss(self, cutoff: Array, sides: int, shrink: Any = 0) -> Array:
        """E[squared error; the test reaches the cutoff], if it is then moved toward 0 by `shrink`."""
        total = jnp.zeros(())
        for distance, shift in self.edges(cutoff, sides):
            bias, distance = shift - shrink, jnp.clip(distance, -40, 40)
            small = gaussian.precise_tail(jnp.abs(distance))
            total += (bias**2 + self.spreads**2) * jnp.where(distance > 0, small, 1 - small)
            total += self.spreads * (2 * bias + self.spreads * distance) * gaussian.precise_density(distance)
        return total

    def loss_at(self, cutoff: Array, sides: int) -> Array:
        """The mean squared error of a test whose score is just the cutoff."""
        distances = jnp.stack([distance for distance, _ in self.edges(cutoff, sides)])
        errors = jnp.stack([sign * cutoff[None] - self.means for sign in (1, -1)[:sides]])
        odds = jnp.exp(((distances**2).min(0, keepdims=True) - distances**2) / 2)
        return (odds * errors**2).sum(0) / odds.sum(0)


def chance_between(lower: Array, upper: Array) -> Array:
    """From the shares of two cutoffs."""
    return jnp.maximum(lower - upper + ((lower < 0) & (upper >= 0)), 0)
