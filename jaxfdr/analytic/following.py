"""The (X, Y) that a policy reaches, by carrying the law of the wealths forward.

Each node's cell is cut into bins, and paths that share a bin merge at their mean wealth. Interpolating
between nodes would not do, as X and Y jump wherever the policy does. The work goes by blocks of bins within
arrays of a fixed length, so that one compiled program serves many grids, splits and numbers of tests.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.bellman import BellmanProblem
from jaxfdr.analytic.padding import padded, room_for
from jaxfdr.analytic.wealth_grid import GRID_SIZES, IN_BOUNDS, POOREST
from jaxfdr.numerics import elementary, gaussian
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.numerics.runtime import tuned_jit
from jaxfdr.procedures.investing import AlphaInvesting

_BLOCK = 256
_LEAST_ROOM = 1 << 15
# Paths that are less likely than this are dropped. All of them together have a chance below 1e-11.
_NEGLIGIBLE = 1e-21


class _Bins(NamedTuple):
    """For each rule, the logs of `size` nodes and then padding. Both numbers are integers."""

    log_nodes: Any
    size: Any
    splits: Any

    def locate(self, wealths: list[Array]) -> Array:
        """The bin of each path, with the last rule's running fastest."""
        along = map(self._along, self.log_nodes, wealths)
        index = next(along)
        return index * self.size * self.splits + next(along) if len(wealths) == 2 else index

    def _along(self, log_nodes: Array, wealth: Array) -> Array:
        x = elementary.log(jnp.maximum(wealth, gaussian.SMALLEST_LEVEL))

        def node(index: Array) -> Array:
            return log_nodes.at[index].get(**IN_BOUNDS)

        def bisect(state: tuple[Array, Array]) -> tuple[Array, Array]:
            width, below = state
            return width >> 1, jnp.where(node(below + width) <= x, below + width, below)

        start = self.size >> 1, jnp.zeros(x.shape, jnp.int32)
        below = jnp.minimum(lax.while_loop(lambda state: state[0] > 0, bisect, start)[1], self.size - 2)
        place = below + jnp.clip((x - node(below)) / (node(below + 1) - node(below)), 0, 1)
        return ((place + 0.5) * self.splits).astype(jnp.int32)

    def state(self, index: Array) -> Array:
        """Where a bin's nearest nodes stand in one test's policy."""
        outer, inner = jnp.divmod(index, self.size * self.splits)
        return outer // self.splits * self.size + inner // self.splits


class _Law(NamedTuple):
    """Each bin's mass and its mass times each wealth, and (X, Y) so far.

    The two halves of `moments` take turns to hold the law, which is 0 outside the bins `low` to `high`.
    """

    moments: Any
    half: Any
    low: Any
    high: Any
    totals: Any


@one_kernel
def _chances(bellman: BellmanProblem, means: Array, levels: list[Array]) -> tuple[Array, Array]:
    """The chances that all rules reject, the higher level alone, and none; and what the test adds."""
    held = (jnp.maximum(level, POOREST) for level in levels)
    cutoffs = [gaussian.finite_cutoff(level, bellman.rule.sides, gaussian.precise_cutoff) for level in held]
    test = bellman.terms(means, cutoffs)
    powers = [test.power]
    if len(levels) == 2:
        powers = [jnp.minimum(test.power, test.rival_power), jnp.maximum(test.power, test.rival_power)]
    return jnp.diff(jnp.stack(powers), axis=0, prepend=0, append=1), jnp.stack([test.x, test.y])


@one_kernel
def _deposit(bins: _Bins, law: _Law, masses: Array, wealths: list[Array]) -> tuple[Array, Array, _Law]:
    """The rows that these paths add to, what they add, and the law's new ends."""
    index, kept = bins.locate(wealths), jnp.abs(masses) > _NEGLIGIBLE
    moments = jnp.stack([masses, *(masses * wealth for wealth in wealths)], axis=1)
    low = jnp.minimum(law.low, jnp.where(kept, index, law.low).min())
    high = jnp.maximum(law.high, jnp.where(kept, index, law.high).max())
    return index, jnp.where(kept[:, None], moments, 0), law._replace(low=low, high=high)


@tuned_jit
def _advance(
    bellman: BellmanProblem, rules: list[AlphaInvesting], bins: _Bins, law: _Law, policy: Array, tests: Array
) -> _Law:
    """The law after that many more tests, whose means lie end to end in `policy`."""
    room = len(law.moments) // 2

    def step(test: Array, before: _Law) -> _Law:
        def move(block: Array, law: _Law) -> _Law:
            first = before.low + block * _BLOCK
            row = before.half * room + first
            # With more than one reader, XLA would copy the whole table before it writes to it.
            masses, *moments = computed_once(lax.dynamic_slice_in_dim(law.moments, row, _BLOCK).T)
            wealths = [jnp.where(moment > 0, moment / masses, gaussian.SMALLEST_LEVEL) for moment in moments]
            levels = [rule.level(wealth) for rule, wealth in zip(rules, wealths, strict=True)]
            states = bins.state(jnp.minimum(first + jnp.arange(_BLOCK, dtype=jnp.int32), before.high))
            means = policy.at[test * bins.size ** len(rules) + states].get(**IN_BOUNDS)
            chances, gains = _chances(bellman, means.astype(float), levels)
            # A p-value stands for each outcome.
            pvalues = [jnp.zeros(_BLOCK), jnp.full(_BLOCK, 2.0)]
            if len(rules) == 2:
                pvalues.insert(1, jnp.maximum(*levels))
            after = [
                rule.update(wealth[None], level[None], jnp.stack(pvalues)).ravel()
                for rule, wealth, level in zip(rules, wealths, levels, strict=True)
            ]
            index, added, ends = _deposit(
                bins, law._replace(moments=None), (masses[None] * chances).ravel(), after
            )
            table = law.moments.at[law.half * room + index].add(added, **IN_BOUNDS)
            table = lax.dynamic_update_slice_in_dim(table, jnp.zeros_like(table[:_BLOCK]), row, 0)
            return ends._replace(moments=table, totals=law.totals + gains @ masses)

        empty = before._replace(half=1 - before.half, low=jnp.int32(room), high=jnp.int32(0))
        return lax.fori_loop(0, (before.high - before.low) // _BLOCK + 1, move, empty)

    return lax.fori_loop(0, tests, step, law)


def follow(
    bellman: BellmanProblem,
    rules: list[AlphaInvesting],
    nodes: list[np.ndarray],
    splits: int,
    policy: np.ndarray,
) -> np.ndarray:
    """(X, Y) under a mean for each test and state, with the cell of each rule's `nodes` cut into `splits`."""
    size, logs = len(nodes[0]), list(map(np.log, nodes))
    shape = [size * splits] * len(rules)
    room = room_for(math.prod(shape), _LEAST_ROOM)
    bins = _Bins([padded(each, GRID_SIZES[-1]) for each in logs], np.int32(size), np.int32(splits))
    wealths = [float(rule.w0) for rule in rules]
    places = [
        np.interp(math.log(wealth), each, np.arange(size)) for wealth, each in zip(wealths, logs, strict=True)
    ]
    start = np.int32(np.ravel_multi_index([int((place + 0.5) * splits) for place in places], shape))
    moments = np.zeros((2 * (room + _BLOCK), 1 + len(rules)))
    moments[start] = 1, *wealths
    law = _Law(moments, np.int32(0), start, start, np.zeros(2))
    # The terms need nothing from the grids, whose shapes would each compile.
    bare = jax.tree.map(lambda leaf: np.asarray(leaf).flat[0], bellman)
    stretch = room // policy[0].size
    for first in range(0, len(policy), stretch):
        means = policy[first : first + stretch]
        law = _advance(bare, rules, bins, law, padded(means.ravel(), room), np.int32(len(means)))
    return np.asarray(law.totals)
