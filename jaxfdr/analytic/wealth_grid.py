"""Alpha-investing as a Markov chain on a grid that covers every reachable wealth.

An expected total is smooth in the wealth, so values between nodes come from cubics in log wealth.
That converges as the fourth power of the spacing, where a straight line gives the first or second.

Grids are built in NumPy from one compiled evaluation of the rule, so that a new size compiles nothing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.numerics import gaussian
from jaxfdr.procedures.investing import AlphaInvesting

GRID_SIZES = (32, 64, 128, 256, 512, 1024, 2048, 4096)
#: The size for work that is not refined, such as a search's scores.
WORKING_SIZE = 128
POOREST = 1e-300
_POOREST_CUTOFF = 37  # about the cutoff at that level
NEVER_REJECTED = 28  # a mean that is 9 below that cutoff
_TOP_MARGIN = 0.2  # in log wealth
_PROBES = 16
_FINE_POINTS = 8192
_BLOCK = 1024
#: Indexing without the checks, each of which would be one more kernel to compile.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Stencil(NamedTuple):
    """Interpolation at some wealths: four nodes and weights for each, shaped (4, points)."""

    nodes: Array
    weights: Array

    def __call__(self, values: Array) -> Array:
        """Interpolates along the first axis of `values`."""
        weights = self.weights.reshape(self.weights.shape + (1,) * (values.ndim - 1))
        terms = [weights[k] * values.at[self.nodes[k]].get(**IN_BOUNDS) for k in range(4)]
        return terms[0] + terms[1] + terms[2] + terms[3]

    def spread(self, masses: Array, size: int) -> Array:
        """The transpose: moves a mass at each wealth onto the nodes."""
        parts = self.weights * masses[None]

        # A CPU kernel cannot hold a scatter, but it can hold a loop over runs of four nodes.
        def add(point: Array, total: Array) -> Array:
            first = self.nodes.at[0, point].get(**IN_BOUNDS)
            run = lax.dynamic_slice_in_dim(total, first, 4) + parts.at[:, point].get(**IN_BOUNDS)
            return lax.dynamic_update_slice_in_dim(total, run, first, 0)

        return lax.platform_dependent(
            jnp.zeros(size),
            cpu=lambda zeros: lax.fori_loop(0, len(masses), add, zeros),
            default=lambda zeros: zeros.at[self.nodes].add(parts, **IN_BOUNDS),
        )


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
    stay = Stencil(jnp.zeros((4, 1), jnp.int32), jnp.eye(4, 1))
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


class Moves(NamedTuple):
    """At some wealths: the level, its cutoff, and the wealth after a miss and after a rejection."""

    level: Any
    cutoff: Any
    missed: Any
    rejected: Any


@jax.jit
def _moves(procedure: AlphaInvesting, wealth: Array) -> Array:
    level = procedure.level(wealth)
    return jnp.stack([level, gaussian.finite_cutoff(level, procedure.sides), *_successors(procedure, wealth)])


def moves_at(procedure: AlphaInvesting, wealth: Any) -> Moves:
    """In NumPy and by blocks of one length, unless the procedure is traced."""
    if checks.is_traced(procedure):
        return Moves(*_moves(procedure, wealth))
    blocks = np.pad(wealth, (0, -np.size(wealth) % _BLOCK), "edge").reshape(-1, _BLOCK)
    return Moves(*np.hstack([_moves(procedure, block) for block in blocks])[:, : len(wealth)])


def returns_near_level_one(procedure: AlphaInvesting, ends: np.ndarray) -> bool:
    """Whether a rejection can lead to a level so near 1 that no grid follows a one-sided cutoff there."""
    wealth = np.exp(np.linspace(ends[0], ends[1], _FINE_POINTS))
    return bool(np.any(moves_at(procedure, moves_at(procedure, wealth).rejected).level > 0.999))


def _successors(procedure: AlphaInvesting, wealth: Array) -> tuple[Array, Array]:
    level = procedure.level(wealth)
    # No level reaches a p-value of 2, and every level reaches 0.
    missed, rejected = (procedure.update(wealth, level, jnp.full_like(level, p)) for p in (2, 0))
    return jnp.maximum(missed, POOREST), jnp.maximum(rejected, POOREST)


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


def wealth_range(procedure: AlphaInvesting, n: int, largest_mean: float = math.inf) -> np.ndarray:
    """`reachable`, unless the level can sink below the grid while a mean is large enough to notice."""
    ends = np.asarray(reachable(procedure, n))
    if largest_mean > NEVER_REJECTED and moves_at(procedure, np.exp(ends)).cutoff[0] >= _POOREST_CUTOFF:
        raise InputError(
            "This rule's level can fall below 1e-300; use a smaller n, or a rule that keeps more wealth."
        )
    return ends


def grid_sizes(procedure: AlphaInvesting, ends: np.ndarray, sizes: Sequence[int]) -> Sequence[int]:
    """The sizes to refine through: the finest alone if the level can hit its cap, which leaves kinks."""
    wealth = np.exp(np.linspace(ends[0], ends[1] + _TOP_MARGIN, _FINE_POINTS))
    return sizes[-3:] if np.any(moves_at(procedure, wealth).level >= np.minimum(wealth, 1)) else sizes


def node_placement(procedure: AlphaInvesting, ends: np.ndarray) -> Callable[[int], np.ndarray]:
    """Maps a size to log wealths, evenly spaced in the cutoff and in log(wealth + omega), taken together."""
    margin = 0.02 * (ends[1] - ends[0]) + 0.02
    # Wealth cannot grow at level 1, so paths pile up below that kink, and no cubic may straddle it.
    capped = moves_at(procedure, np.exp(ends + _TOP_MARGIN)).level[1] >= 1
    top = ends[1] + (0 if capped else min(margin, _TOP_MARGIN))
    fine = np.linspace(max(ends[0] - margin, math.log(POOREST)), top, _FINE_POINTS)
    wealth = np.exp(fine)
    cutoffs = moves_at(procedure, wealth).cutoff.clip(min=-9)
    steps = np.abs(np.diff(cutoffs)) + np.diff(np.log(wealth + float(procedure.omega)))
    # The even share keeps the nodes apart where neither changes.
    distance = np.append(0, np.cumsum(steps + 0.1 * steps.mean() + 1e-12))
    return lambda size: np.interp(np.linspace(0, distance[-1], size), distance, fine)


def _stencil(xp: Any, log_nodes: Any, wealth: Any) -> Stencil:
    x = xp.clip(xp.log(wealth), log_nodes[0], log_nodes[-1])
    first = xp.clip(xp.searchsorted(log_nodes, x) - 2, 0, len(log_nodes) - 4)
    nodes = first[None] + xp.arange(4, dtype=first.dtype)[:, None]
    at = log_nodes[nodes]
    others = at[np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])]
    lagrange = xp.prod((x[None, None] - others) / (at[:, None] - others), axis=1)
    return Stencil(nodes.astype(xp.int32), lagrange)


def _grid(xp: Any, procedure: AlphaInvesting, log_nodes: Any) -> WealthGrid:
    size, wealth = len(log_nodes), xp.exp(log_nodes)
    moves = moves_at(procedure, wealth)
    # One stencil cut in three compiles much faster than three do.
    whole = _stencil(xp, log_nodes, xp.hstack([moves.missed, moves.rejected, procedure.w0]))
    nodes, weights = (xp.split(part, [size, 2 * size], axis=1) for part in whole)
    missed, rejected, start = map(Stencil, nodes, weights)
    return WealthGrid(wealth, moves.cutoff, missed, rejected, start, procedure.sides)


_traced_grid = jax.jit(functools.partial(_grid, jnp))


def make_grid(procedure: AlphaInvesting, log_nodes: Any) -> WealthGrid:
    """The grid on these log wealths, differentiable in the procedure with the nodes held still."""
    if checks.is_traced(procedure):
        return _traced_grid(procedure, log_nodes)
    return jax.device_put(_grid(np, procedure, log_nodes))
