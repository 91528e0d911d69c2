"""The `Scores` of one battery that is held as an array."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxfdr.numerics import gaussian
from jaxfdr.procedures.base import Thresholding
from jaxfdr.procedures.scores import Scores, signed_square


def _count(marks: Array) -> Array:
    return jnp.sum(marks, dtype=jnp.int32).astype(float)


class ArrayScores(Scores):
    """`values` are scores, or minus the p-values if `of_pvalues`. NaN marks a test that is not there.

    Cutoffs give way by a few units of rounding, so that a test that ties with its level rejects.
    `rounding` adds the relative error of values that were given in a lower precision.
    """

    values: Array
    sides: int = eqx.field(static=True)
    of_pvalues: bool = eqx.field(static=True)
    rounding: float = eqx.field(static=True, default=0.0, kw_only=True)

    @property
    def n(self) -> Array:
        return _count(~jnp.isnan(self.values))

    def cutoff(self, level: Array) -> Array:
        eps = jnp.finfo(self.values.dtype).eps
        if self.of_pvalues:
            return -level * (1 + 4 * eps + self.rounding)
        z = gaussian.cutoff(jnp.minimum(level, 1), self.sides)
        return jnp.where(jnp.isinf(z), z, z - 8 * eps * (1 + jnp.abs(z)) - self.rounding * jnp.abs(z))

    def from_z(self, z: Array) -> Array:
        return jnp.where(z == jnp.inf, z, self.cutoff(self.sides * gaussian.upper_tail(z)))

    def count(self, threshold: Array) -> Array:
        return _count(self.rejected_at(threshold))

    def count_above(self, level: Array) -> Array:
        return self.n - self.count(dataclasses.replace(self, rounding=0.0).cutoff(level))

    def count_and_energy(self, threshold: Array) -> tuple[Array, Array]:
        return self.count(threshold), jnp.where(self.rejected_at(threshold), self.squares(), 0).sum()

    def squares(self) -> Array:
        z = gaussian.cutoff(-self.values, self.sides) if self.of_pvalues else self.values
        return signed_square(z)

    def rejected_at(self, threshold: Array) -> Array:
        """Which tests reach `threshold`."""
        return self.values >= threshold

    def threshold_of(self, procedure: Thresholding) -> Array:
        """Where `procedure` cuts these scores."""
        return procedure.threshold(self, procedure.cutoff_tables(self.n, len(self.values)))
