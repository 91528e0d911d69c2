"""Models whose means are drawn independently from a prior."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.base import HEIGHTS, SIZES, Model, Signals
from jaxfdr.models.fixed import Spikes
from jaxfdr.spec import checked, real, whole

_MOST_ATOMS_COMPARED = 32


class TwoPoint(Model):
    """Each mean is `height` with probability `prob`, and 0 otherwise."""

    n: int = whole(SIZES)
    prob: float = real("[0, 1]")
    height: float = real(HEIGHTS)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return jnp.where(draws.uniform() < self.prob, self.height, 0), state

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return slab_marginal(self.n, self.prob, self.height, 0)

    def signals(self) -> Signals:
        source = Spikes(self.n, self.n, self.height, at="first", noise=self.noise, sigma=self.sigma)
        return Signals(source, self.n, self.prob)


class Prior(Model):
    """Each mean is `atoms[i]` with probability `weights[i]`."""

    n: int = whole(SIZES)
    atoms: np.ndarray = checked(checks.vector, HEIGHTS)
    weights: np.ndarray = checked(checks.vector, "[0, 1]")

    def __check_init__(self) -> None:
        if len(self.atoms) != len(self.weights):
            raise InputError(f"Prior has {len(self.atoms)} atoms but {len(self.weights)} weights.")
        if not checks.is_traced(self.weights) and abs(self.weights.sum() - 1) > 1e-6:
            raise InputError(f"Prior's weights must add up to 1, not {self.weights.sum():.8g}.")

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        edges = jnp.cumsum(self.weights)
        return pick(jnp.asarray(self.atoms), edges / edges[-1], draws.uniform()), state

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return self.atoms, self.n * self.weights / self.weights.sum()

    def signals(self) -> Signals:
        weights = np.where(self.atoms != 0, self.weights, 0)
        source = dataclasses.replace(self, weights=weights / weights.sum()) if weights.any() else self
        return Signals(source, self.n, min(1.0, weights.sum() / self.weights.sum()))


class NormalSlab(Model):
    """Each mean is drawn from N(height, spread²) with probability `prob`, and is 0 otherwise."""

    n: int = whole(SIZES)
    prob: float = real("[0, 1]")
    height: float = real(HEIGHTS)
    spread: float = real("(0, 1e8]")

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return jnp.where(draws.uniform() < self.prob, self.height + self.spread * draws.normal(1), 0), state

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return slab_marginal(self.n, self.prob, self.height, self.spread)

    def signals(self) -> Signals:
        return Signals(dataclasses.replace(self, prob=1.0), self.n, self.prob)


def slab_marginal(n: int, prob: float, height: float, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """The marginal of zeros mixed with a normal slab, on a grid that resolves the slab and the noise."""
    offsets, weights = np.zeros(1), np.ones(1)
    if spread:
        # Even steps in asinh(mean) are fine near 0, where a test's risk changes, and coarse far away.
        even = np.linspace(np.arcsinh(height - 8.5 * spread), np.arcsinh(height + 8.5 * spread), 4000)
        offsets = np.sinh(even) - height
        weights = np.exp(-((offsets / spread) ** 2) / 2) * np.cosh(even)
    return np.append(0, height + offsets), n * np.append(1 - prob, prob * weights / weights.sum())


def pick(values: Array, edges: Array, uniform: Array) -> Array:
    """`values[i]` wherever `uniform` falls in [edges[i - 1], edges[i])."""
    if len(values) > _MOST_ATOMS_COMPARED:
        return values[jnp.searchsorted(edges, uniform, side="right")]
    picked = jnp.broadcast_to(values[0], uniform.shape)
    for index in range(1, len(values)):
        picked = jnp.where(uniform >= edges[index - 1], values[index], picked)
    return picked
