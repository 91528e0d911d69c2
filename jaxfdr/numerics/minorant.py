"""The greatest convex minorant of sorted p-values: the lower hull of (0, 0) and each (rank, p-value)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Minorant(NamedTuple):
    """`heights` are those of ranks 0 to n. From rank k to k + 1, the hull is its edge from left to right."""

    heights: Any
    left: Any
    right: Any

    @staticmethod
    def of(ascending: Any) -> "Minorant":
        """For a NumPy or JAX array, whose NaNs come last."""
        xp = ascending.__array_namespace__()
        # A missing test stands so high that it changes no edge before it.
        heights = xp.where(xp.isnan(ascending), 2 * xp.arange(1, len(ascending) + 1), ascending)
        heights = xp.concat([xp.zeros(1, heights.dtype), heights])
        return Minorant(heights, *(_pooled(heights) if xp is np else _split(lax.stop_gradient(heights))))

    @property
    def rises(self) -> Any:
        return self.heights[self.right] - self.heights[self.left]

    @property
    def runs(self) -> Any:
        return self.right - self.left


def _pooled(heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hull's slopes are the isotonic regression of the gaps, which takes linear time."""
    from scipy.optimize import isotonic_regression

    corners = isotonic_regression(np.diff(heights)).blocks
    return corners[:-1].repeat(np.diff(corners)), corners[1:].repeat(np.diff(corners))


def _split(heights: Array) -> tuple[Array, Array]:
    """Quickhull, which vectorises: each round splits every chord at the point that lies furthest below it."""
    ranks = jnp.arange(len(heights) - 1)

    def split(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, right, _ = state

        def largest(values: Array) -> Array:
            return jnp.zeros_like(values).at[left].max(values)[left]

        base = heights[left]
        depths = (heights[right] - base) * (ranks - left) - (heights[:-1] - base) * (right - left)
        corner = largest(jnp.where((depths > 0) & (depths == largest(depths)), ranks, 0))
        left = jnp.where((corner > 0) & (ranks >= corner), corner, left)
        return left, jnp.where(ranks < corner, corner, right), corner.any()

    start = jnp.zeros_like(ranks), jnp.full_like(ranks, len(ranks)), jnp.array(True)
    return lax.while_loop(lambda state: state[2], split, start)[:2]
