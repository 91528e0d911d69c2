"""Alpha-investing as a Markov chain on a grid that covers every reachable wealth.

An expected total is smooth in the wealth, so values between nodes come from cubics in log wealth.
That converges as the fourth power of the spacing, where a straight line gives the first or second.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core.errors import InputError
from jaxfdr.numerics import gaussian
from jaxfdr.procedures.investing import AlphaInvesting

GRID_SIZES = (32, 64, 128, 256, 512, 1024, 2048, 4096)
#: The size for work that is not refined, such as a search's scores.
WORKING_SIZE = 128
_POOREST = 1e-300
_POOREST_CUTOFF = 37  # about the cutoff at that level
NEVER_REJECTED = 28  # a mean that is 9 below that cutoff
_TOP_MARGIN = 0.2  # in log wealth
_PROBES = 16
_FINE_POINTS = 8192


class Stencil(NamedTuple):
    """Interpolation at some wealths: four nodes and weights for each, shaped (4, points)."""

    nodes: Array
    weights: Array

    def __call__(self, values: Array) -> Array:
        """Interpolates along the first axis of `values`."""
        weights = self.weights.reshape(self.weights.shape + (1,) * (values.ndim - 1))
        terms = [weights[k] * values.at[self.nodes[k]].get(mode="promise_in_bounds") for k in range(4)]
        return terms[0] + terms[1] + terms[2] + terms[3]

    def spread(self, masses: Array, size: int) -> Array:
        """The transpose: moves a mass at each wealth onto the nodes."""
        return jnp.zeros(size).at[self.nodes].add(self.weights * masses[None], mode="promise_in_bounds")


class WealthGrid(eqx.Module):
    """Each node's wealth and cutoff, and where a miss, a rejection and the start lead."""

    wealth: Array
    cutoff: Array
    missed: Stencil
    rejected: Stencil
    start: Stencil
    sides: int = eqx.field(static=True)

    def branches(self, values: Array) -> tuple[Array, Array]:
        """The value after a miss, and what a rejection adds to it."""
        after_miss = self.missed(values)
        return after_miss, self.rejected(values) - after_miss

    def first_masses(self) -> Array:
        """The law of the wealth before the first test."""
        return self.start.spread(jnp.ones(1), len(self.wealth))

    def next_masses(self, masses: Array, power: Array) -> Array:
        """The law of the wealth after a test with that power at each node."""
        size = len(masses)
        return self.missed.spread(masses * (1 - power), size) + self.rejected.spread(masses * power, size)


def certain_grid(sides: int) -> WealthGrid:
    """One node, for tests at level 1."""
    stay = Stencil(jnp.zeros((4, 1), jnp.uint32), jnp.eye(4, 1))
    return WealthGrid(jnp.ones(1), gaussian.finite_cutoff(jnp.ones(1), sides), stay, stay, stay, sides)


@jax.jit
def certain_tests(procedure: AlphaInvesting, n: Array) -> Array:
    """How many of n tests come at level 1, and so reject for certain, before any other does."""

    def reject(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] + 1, procedure.step(state[1], jnp.zeros(()))[0]

    start = jnp.zeros_like(n), procedure.init()
    return lax.while_loop(lambda state: (state[0] < n) & (procedure.level(state[1]) >= 1), reject, start)[0]


def after_rejections(procedure: AlphaInvesting, count: int) -> AlphaInvesting:
    """The rule as it stands once that many tests have rejected. Differentiable in the procedure."""
    if not count:
        return procedure
    wealth, _ = lax.scan(lambda *now: procedure.step(*now), procedure.init(), jnp.zeros(count))
    return eqx.tree_at(lambda rule: rule.w0, procedure, wealth)


@jax.jit
def returns_near_level_one(procedure: AlphaInvesting, ends: Array) -> Array:
    """Whether a rejection can lead to a level so near 1 that no grid follows a one-sided cutoff there."""
    wealth = jnp.exp(jnp.linspace(ends[0], ends[1], _FINE_POINTS))
    return jnp.any(procedure.level(_successors(procedure, wealth)[1]) > 0.999)


def _cutoffs(procedure: AlphaInvesting, wealth: Array) -> Array:
    return gaussian.finite_cutoff(procedure.level(wealth), procedure.sides)


def _successors(procedure: AlphaInvesting, wealth: Array) -> tuple[Array, Array]:
    level = procedure.level(wealth)
    # No level reaches a p-value of 2, and every level reaches 0.
    missed, rejected = (procedure.update(wealth, level, jnp.full_like(level, p)) for p in (2, 0))
    return jnp.maximum(missed, _POOREST), jnp.maximum(rejected, _POOREST)


@jax.jit
def reachable(procedure: AlphaInvesting, n: Array) -> Array:
    """The least and greatest log wealth that n tests can reach."""
    procedure = lax.stop_gradient(procedure)

    # Probes inside the interval catch a rule under which more wealth can lead to less.
    def widen(_: Array, ends: Array) -> Array:
        wealth = ends[0] + (ends[1] - ends[0]) * jnp.linspace(0, 1, _PROBES) ** 3
        after = jnp.concatenate([ends, *_successors(procedure, wealth)])
        return jnp.stack([after.min(), after.max()])

    return jnp.log(lax.fori_loop(0, n, widen, jnp.full(2, procedure.init())))


@jax.jit
def _cutoff_at(procedure: AlphaInvesting, log_wealth: Array) -> Array:
    return _cutoffs(procedure, jnp.exp(log_wealth))


def wealth_range(procedure: AlphaInvesting, n: int, largest_mean: float = math.inf) -> Array:
    """`reachable`, unless the level can sink below the grid while a mean is large enough to notice."""
    ends = reachable(procedure, n)
    if largest_mean > NEVER_REJECTED and _cutoff_at(procedure, ends[0]) >= _POOREST_CUTOFF:
        raise InputError(
            "This rule's level can fall below 1e-300; use a smaller n, or a rule that keeps more wealth."
        )
    return ends


@jax.jit
def _is_kinked(procedure: AlphaInvesting, ends: Array) -> Array:
    wealth = jnp.exp(jnp.linspace(ends[0], ends[1] + _TOP_MARGIN, _FINE_POINTS))
    return jnp.any(procedure.level(wealth) >= jnp.minimum(wealth, 1))


def grid_sizes(procedure: AlphaInvesting, ends: Array, sizes: Sequence[int]) -> Sequence[int]:
    """The sizes to refine through: the finest alone if the level can hit its cap, which leaves kinks."""
    return sizes[-3:] if _is_kinked(procedure, ends) else sizes


@jax.jit
def _ruler(procedure: AlphaInvesting, ends: Array) -> tuple[Array, Array]:
    """Log wealths, and the distance to each in the cutoff and in log(wealth + omega), taken together."""
    procedure = lax.stop_gradient(procedure)
    margin = 0.02 * (ends[1] - ends[0]) + 0.02
    # Wealth cannot grow at level 1, so paths pile up below that kink, and no cubic may straddle it.
    capped = procedure.level(jnp.exp(ends[1] + _TOP_MARGIN)) >= 1
    top = ends[1] + jnp.where(capped, 0, jnp.minimum(margin, _TOP_MARGIN))
    fine = jnp.linspace(jnp.maximum(ends[0] - margin, math.log(_POOREST)), top, _FINE_POINTS)
    wealth = jnp.exp(fine)
    cutoffs = _cutoffs(procedure, wealth).clip(min=-9)
    steps = jnp.abs(jnp.diff(cutoffs)) + jnp.diff(jnp.log(wealth + procedure.omega))
    # The even share keeps the nodes apart where neither changes.
    return fine, jnp.concatenate([jnp.zeros(1), jnp.cumsum(steps + 0.1 * steps.mean() + 1e-12)])


def _stencil(log_nodes: Array, wealth: Array) -> Stencil:
    x = jnp.clip(jnp.log(wealth), log_nodes[0], log_nodes[-1])
    first = jnp.clip(jnp.searchsorted(log_nodes, x) - 2, 0, len(log_nodes) - 4)
    nodes = first[None] + jnp.arange(4, dtype=first.dtype)[:, None]
    at = log_nodes[nodes]
    others = at[np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])]
    lagrange = jnp.prod((x[None, None] - others) / (at[:, None] - others), axis=1)
    return Stencil(nodes.astype(jnp.uint32), lagrange)


@functools.partial(jax.jit, static_argnames="size")
def _grid_along(procedure: AlphaInvesting, fine: Array, distance: Array, size: int) -> WealthGrid:
    log_nodes = jnp.interp(jnp.linspace(0, distance[-1], size), distance, fine)
    wealth = jnp.exp(log_nodes)
    # One stencil cut in three compiles much faster than three do.
    whole = _stencil(log_nodes, jnp.concatenate([*_successors(procedure, wealth), procedure.init()[None]]))
    nodes, weights = (jnp.split(part, [size, 2 * size], axis=1) for part in whole)
    missed, rejected, start = map(Stencil, nodes, weights)
    return WealthGrid(wealth, _cutoffs(procedure, wealth), missed, rejected, start, procedure.sides)


def make_grid(procedure: AlphaInvesting, ends: Array, size: int) -> WealthGrid:
    """A grid of `size` nodes over `ends`, differentiable in the procedure with the nodes held still."""
    return _grid_along(procedure, *_ruler(procedure, ends), size)
