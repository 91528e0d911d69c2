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

    def signals(self) -> Signals:
        weights = np.where(self.atoms != 0, self.weights, 0)
        source = dataclasses.replace(self, weights=weights / weights.sum()) if weights.any() else self
        return Signals(source, self.n, min(1.0, weights.sum() / self.weights.sum()))


def pick(values: Array, edges: Array, uniform: Array) -> Array:
    """`values[i]` wherever `uniform` falls in [edges[i - 1], edges[i])."""
    if len(values) > _MOST_ATOMS_COMPARED:
        return values[jnp.searchsorted(edges, uniform, side="right")]
    picked = jnp.broadcast_to(values[0], uniform.shape)
    for index in range(1, len(values)):
        picked = jnp.where(uniform >= edges[index - 1], values[index], picked)
    return picked
