"""Models whose means are drawn independently from a prior."""

import dataclasses
from abc import abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, is_built_in, real, whole
from jaxfdr.models.base import HEIGHTS, Model
from jaxfdr.models.evidence import SIZES, MeanLaw, Signals
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.groups import GroupLaw
from jaxfdr.models.vetting import draws_its_atoms
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import Draws

_MOST_ATOMS_COMPARED = 32


class IIDModel(Model):
    """Independent means with one distribution. A subclass defines `draw` and `law`, which `exact` needs."""

    mean_law: ClassVar = MeanLaw.IID

    @abstractmethod
    def law(self) -> tuple[Array, Array]:
        """Atoms and their probabilities, as a function of the fields that JAX can trace."""

    def group_law(self) -> GroupLaw:
        atoms, weights = map(jnp.asarray, self.law())
        return GroupLaw(jnp.array([self.n], float), atoms[None] / self.sigma, weights[None])

    def signals(self) -> Signals | None:
        atoms, counts = self.marginal()
        if not (is_built_in(self) or draws_its_atoms(self, atoms)):
            return None
        weights = np.where(atoms != 0, counts, 0)
        shares = weights if weights.any() else counts
        source = Prior(self.n, atoms, shares / shares.sum(), noise=self.noise, sigma=self.sigma)
        return Signals(source, self.n, min(1.0, weights.sum() / counts.sum()))

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        with jax.enable_x64(True):
            atoms, weights = (np.asarray(each, float) for each in self.law())
        return atoms, self.n * weights


class TwoPoint(IIDModel):
    """Each mean is `height` with probability `prob`, and 0 otherwise."""

    n: int = whole(SIZES)
    prob: float = real("[0, 1]")
    height: float = real(HEIGHTS)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return jnp.where(draws.uniform() < self.prob, self.height, 0), state

    def law(self) -> tuple[Array, Array]:
        return jnp.array([0, self.height]), jnp.array([1 - self.prob, self.prob])

    def signals(self) -> Signals:
        source = Spikes(self.n, self.n, self.height, at="first", noise=self.noise, sigma=self.sigma)
        return Signals(source, self.n, self.prob, self.height)


class Prior(IIDModel):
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
        return draw_atoms(self.atoms, self.weights, draws), state

    def law(self) -> tuple[Array, Array]:
        return jnp.asarray(self.atoms), jnp.asarray(self.weights / self.weights.sum())

    def merged(self) -> "Prior":
        """The same law with each atom once, in the order in which they first appear."""
        weights = dict.fromkeys(self.atoms.tolist(), 0.0)
        for atom, weight in zip(self.atoms.tolist(), self.weights.tolist(), strict=True):
            weights[atom] = min(weights[atom] + weight, 1)
        return dataclasses.replace(self, atoms=np.array([*weights]), weights=np.array([*weights.values()]))


class NormalSlab(IIDModel):
    """Each mean is drawn from N(height, spread²) with probability `prob`, and is 0 otherwise."""

    n: int = whole(SIZES)
    prob: float = real("[0, 1]")
    height: float = real(HEIGHTS)
    spread: float = real("(0, 1e8]")

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return jnp.where(draws.uniform() < self.prob, self.height + self.spread * draws.normal(1), 0), state

    def law(self) -> tuple[Array, Array]:
        return _slab_law(self.prob, self.height, self.spread, self.sigma)

    def signals(self) -> Signals:
        return Signals(dataclasses.replace(self, prob=1.0), self.n, self.prob)


@jax.jit
def _slab_law(prob: Array, height: Array, spread: Array, sigma: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes on panels no wider than the slab's spread, nor than sigma where tests decide.

    Panels end at 0 and ±sigma, where the null hypothesis and the oracle have their kinks.
    """
    whole_sigmas = jnp.clip((sigma * jnp.arange(-45, 46) - height) / spread, -9, 9)
    edges = jnp.sort(jnp.concatenate([jnp.arange(-9.0, 10), whole_sigmas]))
    nodes, weights = np.polynomial.legendre.leggauss(8)
    nodes, weights = nodes[None], weights[None]
    widths = jnp.diff(edges)[:, None]
    offsets = (edges[:-1, None] + widths * (nodes + 1) / 2).ravel()
    masses = (widths * weights / 2).ravel() * gaussian.density(offsets)
    return jnp.append(0, height + spread * offsets), jnp.append(1 - prob, prob * masses)


def draw_atoms(atoms: Any, weights: Any, draws: Draws) -> Array:
    """A tile of independent means with this law."""
    edges = jnp.cumsum(weights)
    return pick(jnp.asarray(atoms), edges / edges[-1], draws.uniform())


def pick(values: Array, edges: Array, uniform: Array) -> Array:
    """`values[i]` wherever `uniform` falls in [edges[i - 1], edges[i])."""
    if len(values) > _MOST_ATOMS_COMPARED:
        return values[jnp.searchsorted(edges, uniform, side="right")]
    picked = jnp.broadcast_to(values[0], uniform.shape)
    for index in range(1, len(values)):
        picked = jnp.where(uniform >= edges[index - 1], values[index], picked)
    return picked
