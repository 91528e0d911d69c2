"""The most that a process of means can make of a X + b Y, by backward induction over the wealth.

Compiling a recursion takes as long as running a hundred. So on a CPU, one rule's wealths and the means to
try go by blocks within arrays of a fixed length, and one program serves every grid. With two rules, or on
another device, a block is the whole grid.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.bellman import BellmanProblem
from jaxfdr.analytic.padding import padded, room_for
from jaxfdr.analytic.wealth_grid import GRID_SIZES, IN_BOUNDS, Stencil, WealthGrid
from jaxfdr.models.groups import FAR
from jaxfdr.numerics.elementary import aligned
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.numerics.runtime import current_device, tuned_jit

_GROUP = 8  # every run of means has a multiple of this many
_WIDTH = GRID_SIZES[0]
_INDEX_BITS = 12
_PAST_CUTOFF = 6  # beyond this a mean is as good as `FAR`
_BELOW_ONE = 1 - 2.0**-24  # stays below the oracle's cutoff in a float32 policy too
_LOWEST_CUTOFF = -8.3  # of a one-sided level short of 1
_LEAST_WEALTHS = 1024
_LEAST_OFFERS = 1 << 18
_POLICY_ROOM = 1 << 18

Carry = TypeVar("Carry")


@jax.tree_util.register_static
class _Fixed(int):
    """A number that is compiled in."""


class _Layout(NamedTuple):
    """`blocks` of `width` wealths. The runs of means lie between `ends`, and `rows` holds their offers."""

    width: _Fixed
    blocks: Any
    ends: list[Any]
    rows: _Fixed


class _Offer(NamedTuple):
    """What each mean earns at once from one side, and that side's power: shaped (means, *states)."""

    reward: Array
    power: Array


def _runs_of_means(bellman: BellmanProblem) -> list[np.ndarray]:
    """The means to try: some that are taken as they stand, and then runs of evenly spaced ones."""
    # They are refined along with the wealths: 16 more to each span of 12 with each doubling.
    highest = bellman.highest_cutoff()
    heights = 16 * math.ceil((highest + 5) / 12) * (bellman.shape[1].bit_length() - 2)
    # The oracle's kink at 1 parts the small means from the large.
    small = np.append(np.linspace(0, _BELOW_ONE, _GROUP * (heights // 24) - 2), [1, FAR])
    large = np.linspace(1, highest + _PAST_CUTOFF, heights)
    if not bellman.signed:
        return [small, large]
    return [np.append(0 - small, small), large, np.linspace(-1, _LOWEST_CUTOFF - _PAST_CUTOFF, heights)]


def _fold(first: Any, end: Any, add: Callable[[Any, int, Carry], Carry], start: Carry) -> Carry:
    """Calls `add(first, count, so_far)` on the groups of a range, or on all of it if it is compiled in."""
    if isinstance(end, int):
        return add(first, end - first, start)
    groups = lax.div(end - first, _GROUP)
    return lax.fori_loop(0, groups, lambda group, so_far: add(first + group * _GROUP, _GROUP, so_far), start)


def _rows(table: Array, first: Any, count: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(table, first, count, axis, allow_negative_indices=False)


def _written(table: Array, rows: Array, first: Any) -> Array:
    return lax.dynamic_update_slice_in_dim(table, rows, first, 0, allow_negative_indices=False)


def _block_of(bellman: BellmanProblem, first: Any, width: int, shift: Any = 0) -> BellmanProblem:
    """The problem at some of the rule's wealths. Its stencils read `shift` rows further on."""

    def cut(stencil: Stencil) -> Stencil:
        return Stencil(_rows(stencil.nodes, first, width, 1) + shift, _rows(stencil.weights, first, width, 1))

    grid = bellman.rule
    part = dataclasses.replace(
        grid, cutoff=_rows(grid.cutoff, first, width), missed=cut(grid.missed), rejected=cut(grid.rejected)
    )
    return dataclasses.replace(bellman, rule=part)


def _offers(bellman: BellmanProblem, direction: Array, means: Array) -> list[_Offer]:
    """One offer for each side that has a wealth, the rule's first. Kept apart, each spans one axis."""
    a, b = direction
    test = bellman.terms(means[:, None, None])
    if isinstance(bellman.rival, WealthGrid):
        return [_Offer(b * test.y, test.power), _Offer(a * test.x, test.rival_power)]
    return [_Offer(a * test.x + b * test.y, test.power)]


def _all_offers(bellman: BellmanProblem, direction: Array, means: Array, layout: _Layout) -> list[_Offer]:
    """Those of the first block for every mean, then those of the second, and so on."""
    each_block = layout.ends[-1]

    def add(row: Any, count: int, tables: list[_Offer]) -> list[_Offer]:
        part = _block_of(bellman, row // each_block * layout.width, layout.width)
        offers = _offers(part, direction, _rows(means, row % each_block, count))
        return jax.tree.map(lambda table, rows: _written(table, rows, row), tables, offers)

    like = jax.eval_shape(_offers, _block_of(bellman, 0, layout.width), direction, means)
    empty = jax.tree.map(lambda table: jnp.zeros((layout.rows, *table.shape[1:])), like)
    return _fold(0, layout.blocks * each_block, add, empty)


def _gains(offers: list[_Offer], worths: list[Array]) -> Array:
    """The part of a X + b Y that depends on the mean, given what each side's rejection is worth later."""
    sides = (
        offer.reward + jnp.multiply(*aligned(offer.power, worth))
        for offer, worth in zip(offers, worths, strict=True)
    )
    return functools.reduce(jnp.add, sides)


def _pick(table: Array, index: Array) -> Array:
    """`table[index]` for each state, where the table may be the same along an axis of the states."""
    states = table[0].size
    flat = index * states + jnp.arange(states, dtype=jnp.int32).reshape(table.shape[1:])
    return table.ravel().at[flat.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _best_means(offers: list[_Offer], top: Any, worths: list[Array], means: Array, ends: list[Any]) -> Array:
    """The mean that gains most in each state of a block, whose offers start at the row `top`."""
    mask = (1 << _INDEX_BITS) - 1

    def add(first: Any, count: int, best: Array) -> Array:
        gains = _gains(jax.tree.map(lambda table: _rows(table, top + first, count), offers), worths)
        # With the index in each float's lowest bits, one pass gives the maximum and its place. The offset
        # keeps a zero from turning into a subnormal number, which would be flushed.
        indices = first + jnp.arange(count)[:, None, None]
        tagged = (lax.bitcast_convert_type(gains + 1e-200, jnp.int64) & ~mask) | indices
        floats = lax.bitcast_convert_type(tagged, jnp.float64).reshape(-1, _GROUP, *best.shape)
        return functools.reduce(jnp.maximum, floats.max(0), best)

    def largest(first: Any, end: Any) -> tuple[Array, Array]:
        best = _fold(first, end, add, jnp.full_like(worths[0], -jnp.inf))
        return best, (lax.bitcast_convert_type(best, jnp.int64) & mask).astype(jnp.int32)

    def gain_at(index: Array) -> Array:
        return _gains(jax.tree.map(lambda table: _pick(table, top + index), offers), worths)

    gain, index = largest(0, ends[0])
    mean = means.at[index].get(**IN_BOUNDS)
    for first, end in itertools.pairwise(ends):
        # A parabola through three gains places the peak between evenly spaced means.
        middle = jnp.clip(largest(first, end)[1], first + 1, end - 2)
        left, centre, right = (gain_at(middle + k) for k in (-1, 0, 1))
        slope, bend = (right - left) / 2, 2 * centre - left - right
        offset = jnp.clip(slope / jnp.maximum(bend, 1e-300), -1, 1)
        peak = centre + offset * (slope - offset * bend / 2)
        lowest, second = _rows(means, first, 2)
        mean = jnp.where(peak > gain, lowest + (middle - first + offset) * (second - lowest), mean)
        gain = jnp.maximum(gain, peak)
    return computed_once(mean)


class _Solved(NamedTuple):
    """(X, Y) by state, in two halves that take turns, and the means by test, rule's wealth and rival's."""

    totals: Any
    policy: Any


@tuned_jit
@one_kernel
def _step_back(
    bellman: BellmanProblem, direction: Array, means: Array, layout: _Layout, later: _Solved, tests: Any
) -> tuple[Array, _Solved]:
    """(X, Y) at the start, and `later`, with the tests `first` to `end`, counted from the last, in front.

    The means of each test are kept `stride` rows after those of the one before.
    """
    first, end, stride = tests
    a, b = direction
    offers, room = _all_offers(bellman, direction, means, layout), bellman.shape[1]

    def step(test: Array, later: _Solved) -> _Solved:
        def solve_block(block: Array, so_far: _Solved) -> _Solved:
            half, wealth = (test & 1) * room, block * layout.width
            part = _block_of(bellman, wealth, layout.width, half)
            branches = part.branches(so_far.totals)
            stakes = [each for each in (branches.stake, branches.rival_stake) if each is not None]
            worths = [computed_once(a * stake[0] + b * stake[1]) for stake in stakes]
            mean = _best_means(offers, block * layout.ends[-1], worths, means, layout.ends)
            totals = _written(so_far.totals, branches.after(part.terms(mean)), room - half + wealth)
            row = (test - first) * stride + wealth
            return _Solved(totals, _written(so_far.policy, mean.T.astype(jnp.float32), row))

        return lax.fori_loop(0, layout.blocks, solve_block, later)

    solved = lax.fori_loop(first, end, step, later)
    return bellman.start(_rows(solved.totals, (end & 1) * room, room)), solved


def _laid_out(bellman: BellmanProblem) -> tuple[BellmanProblem, np.ndarray, _Layout]:
    """The problem and the means to try, padded if they go by blocks."""
    runs, size = _runs_of_means(bellman), bellman.shape[1]
    means, ends = np.concatenate(runs), np.cumsum(list(map(len, runs)))
    if isinstance(bellman.rival, WealthGrid) or current_device().platform != "cpu":
        return bellman, means, _Layout(_Fixed(size), _Fixed(1), list(map(_Fixed, ends)), _Fixed(len(means)))
    rows = room_for(size * len(means), _LEAST_OFFERS) // _WIDTH
    room = room_for(size, _LEAST_WEALTHS)
    grid = jax.tree.map(lambda leaf: padded(leaf, room) if leaf.shape[-1] == size else leaf, bellman.rule)
    layout = _Layout(_Fixed(_WIDTH), np.int64(size // _WIDTH), list(ends), _Fixed(rows))
    return dataclasses.replace(bellman, rule=grid), padded(means, 1 << _INDEX_BITS), layout


def _solve(
    bellman: BellmanProblem, direction: Any, n: int, keeps_policy: bool
) -> Iterator[tuple[Array, np.ndarray]]:
    """For each stretch of tests, from the last back: (X, Y) at its start, and its means."""
    rivals, size = bellman.shape
    problem, means, layout = _laid_out(bellman)
    policy = np.zeros((max(_POLICY_ROOM // rivals, 16 * size), rivals), np.float32)
    solved = _Solved(np.zeros((2 * problem.shape[1], 2, rivals)), policy)
    stride, stretch = (size, len(policy) // size) if keeps_policy else (0, n)
    for first in range(0, n, stretch):
        end = min(first + stretch, n)
        tests = np.array([first, end, stride])
        point, solved = _step_back(problem, np.asarray(direction, float), means, layout, solved, tests)
        yield point, np.asarray(solved.policy)[: (end - first) * stride].reshape(-1, size, rivals)


def best_point(bellman: BellmanProblem, direction: Any, n: int) -> np.ndarray:
    """The (X, Y) of n tests that goes furthest in `direction`."""
    [(point, _)] = _solve(bellman, direction, n, keeps_policy=False)
    return np.asarray(point)


def best_policy(bellman: BellmanProblem, direction: Any, n: int) -> np.ndarray:
    """The mean that gets there, by test, rival's wealth and rule's wealth."""
    stretches = [means for _, means in _solve(bellman, direction, n, keeps_policy=True)]
    return np.concatenate(stretches)[::-1].swapaxes(1, 2)
