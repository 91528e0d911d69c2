"""What a thresholding procedure may ask of its tests: counts, and never the tests themselves."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax


class Scores(eqx.Module):
    """The scores (|z|, or z for one side) of many batteries. Each method returns one value per battery."""

    @property
    @abstractmethod
    def n(self) -> Array:
        """The number of tests, as a float."""

    @property
    def most(self) -> Array:
        """A count that the rejections cannot exceed."""
        return self.n

    @abstractmethod
    def cutoff(self, level: Array) -> Array:
        """The score whose p-value is `level`."""

    @abstractmethod
    def from_z(self, z: Array) -> Array:
        """The score of a z-score: scores may be held on another scale."""

    @abstractmethod
    def count(self, threshold: Array) -> Array:
        """How many scores reach `threshold`, as a float."""

    @abstractmethod
    def count_above(self, level: Array) -> Array:
        """How many p-values exceed `level`, which may lie beyond any rejection."""

    def step_up(self, cutoff: Callable[[Array], Array]) -> Array:
        """The cutoff of the last rank that passes."""
        # If only c < k scores reach cutoff k, no rank in (c, k] passes, as their cutoffs are no lower.
        return cutoff(self.until_still(lambda k: jnp.minimum(k, self.count(cutoff(k))), self.most))

    def step_down(self, cutoff: Callable[[Array], Array]) -> Array:
        """The cutoff of the rank before the first that fails."""
        # If c > k scores reach cutoff k + 1, every rank in (k, c] passes, as their cutoffs are no higher.
        return cutoff(
            self.until_still(lambda k: jnp.maximum(k, self.count(cutoff(k + 1))), jnp.zeros_like(self.most))
        )

    def until_still(self, move: Callable[[Array], Array], start: Array) -> Array:
        """Repeats `move` until it changes no battery's value."""

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            moved = move(state[0])
            return moved, jnp.any(moved != state[0])

        return self.repeat(lambda state: state[1], step, (start, jnp.array(True)))[0]

    def repeat(self, goes_on: Callable[[Any], Array], move: Callable[[Any], Any], start: Any) -> Any:
        """`lax.while_loop`, for a loop that counts."""
        return lax.while_loop(goes_on, move, start)


def signed_square(z: Array) -> Array:
    """z |z|, with z held below 40: no cutoff is so high, and a huge z would swamp a sum."""
    held = jnp.where(z > 40, 40, z)
    return held * jnp.where(held < -40, 40, jnp.abs(held))
