"""Sorts a battery, and counts in the sorted one."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.procedures.array_scores import ArrayScores

_FEWEST_PACKED = 1 << 12


def ascending_order(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`argsort` of non-negative floats, and the sorted values. For many, it takes half the time.

    Their bits sort as they do. With each index in place of the lowest bits, a plain sort orders all
    but the values that differ in those bits alone, and a second sort finishes these.
    """
    if len(values) < _FEWEST_PACKED:
        order = values.argsort()
        return order, values[order]
    index_mask = (1 << len(values).bit_length()) - 1
    order = values.view(np.int64) & ~index_mask
    order |= np.arange(len(values))
    order.sort()
    like_next = (order[:-1] ^ order[1:]).view(np.uint64) <= index_mask
    close = np.flatnonzero(np.append(like_next, False) | np.append(False, like_next))
    order &= index_mask
    ascending = values[order]
    finished = close[np.argsort(ascending[close], kind="stable")]
    order[close] = order[finished]
    ascending[close] = ascending[finished]
    return order, ascending


class FallingScores(ArrayScores):
    """Values that fall, with the NaNs last. A count is then a binary search, so no input is slow."""

    size: Array
    energies: Array

    @staticmethod
    def of(values: Array, sides: int, of_pvalues: bool, rounding: float, size: Array) -> "FallingScores":
        """`size` counts the tests, of which the weakest may be left out."""
        plain = ArrayScores(values, sides, of_pvalues)
        energies = jnp.append(0, jnp.cumsum(plain.squares()))
        return FallingScores(values, sides, of_pvalues, size, energies, rounding=rounding)

    @property
    def n(self) -> Array:
        return self.size

    def count(self, threshold: Array) -> Array:
        return _count(self.values, threshold).astype(float)

    def count_and_energy(self, threshold: Array) -> tuple[Array, Array]:
        count = _count(self.values, threshold)
        return count.astype(float), self.energies[count]


def _count(falling: Array, threshold: Array | float) -> Array:
    """Finds each bit of the count in turn. Unlike searchsorted, this needs no ascending copy."""
    bits = len(falling).bit_length()

    def try_bit(step: Array, count: Array) -> Array:
        trial = count + (1 << (bits - 1 - step))
        return jnp.where(falling.at[trial - 1].get(mode="fill") >= threshold, trial, count)

    # A loop, as the unrolled steps take most of a second to compile.
    return lax.fori_loop(0, bits, try_bit, jnp.zeros(jnp.shape(threshold), int))
