"""The means that a process may try at one test, and the one that gains most in each state."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.bellman import BellmanProblem
from jaxfdr.analytic.wealth_grid import IN_BOUNDS, WealthGrid
from jaxfdr.models.groups import FAR
from jaxfdr.numerics.elementary import aligned
from jaxfdr.numerics.fusion import computed_once

_GROUP = 8  # every run of means has a multiple of this many
MOST_MEANS = 1 << 12
_PAST_CUTOFF = 6  # beyond this a mean is as good as `FAR`
_BELOW_ONE = 1 - 2.0**-24  # stays below the oracle's cutoff in a float32 policy too
_LOWEST_CUTOFF = -8.3  # of a one-sided level short of 1

Carry = TypeVar("Carry")


class Offer(NamedTuple):
    """What each mean earns at once from one side, and that side's power: shaped (means, *states)."""

    reward: Array
    power: Array


def runs_of_means(bellman: BellmanProblem) -> list[np.ndarray]:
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


def fold_rows(first: Any, end: Any, add: Callable[[Any, int, Carry], Carry], start: Carry) -> Carry:
    """Calls `add(first, count, so_far)` on the groups of a range, or on all of it if it is compiled in."""
    if isinstance(end, int):
        return add(first, end - first, start)
    groups = lax.div(end - first, _GROUP)
    return lax.fori_loop(0, groups, lambda group, so_far: add(first + group * _GROUP, _GROUP, so_far), start)


def rows_of(table: Array, first: Any, count: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(table, first, count, axis, allow_negative_indices=False)


def offers_of(bellman: BellmanProblem, direction: Array, means: Array) -> list[Offer]:
    """One offer for each side that has a wealth, the rule's first. Kept apart, each spans one axis."""
    a, b = direction
    test = bellman.terms(means[:, None, None])
    if isinstance(bellman.rival, WealthGrid):
        return [Offer(b * test.y, test.power), Offer(a * test.x, test.rival_power)]
    return [Offer(a * test.x + b * test.y, test.power)]


def _gains(offers: list[Offer], worths: list[Array]) -> Array:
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


def best_means(offers: list[Offer], top: Any, worths: list[Array], means: Array, ends: list[Any]) -> Array:
    """The mean that gains most in each state of a block, whose offers start at the row `top`."""
    mask = MOST_MEANS - 1

    def add(first: Any, count: int, best: Array) -> Array:
        gains = _gains(jax.tree.map(lambda table: rows_of(table, top + first, count), offers), worths)
        # With the index in each float's lowest bits, one pass gives the maximum and its place. The offset
        # keeps a zero from turning into a subnormal number, which would be flushed.
        indices = first + jnp.arange(count)[:, None, None]
        tagged = (lax.bitcast_convert_type(gains + 1e-200, jnp.int64) & ~mask) | indices
        floats = lax.bitcast_convert_type(tagged, jnp.float64).reshape(-1, _GROUP, *best.shape)
        return functools.reduce(jnp.maximum, floats.max(0), best)

    def largest(first: Any, end: Any) -> tuple[Array, Array]:
        best = fold_rows(first, end, add, jnp.full_like(worths[0], -jnp.inf))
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
        lowest, second = rows_of(means, first, 2)
        mean = jnp.where(peak > gain, lowest + (middle - first + offset) * (second - lowest), mean)
        gain = jnp.maximum(gain, peak)
    return computed_once(mean)
