"""Finds where a step-up or step-down rule stops, from one pass that bins the scores by cutoff.

`Scores` counts again and again until the count stands still. Each count reads all the scores, and after each
a GPU waits for the host to say whether to go on. Bins give the count at every rank at once.

A rank's surplus is the number of scores that reach its cutoff, less the rank. It passes with 0 or more.
The shapes here decide what XLA fuses, so run scripts/gpu_traffic.py after a change.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.ranks import RankTable, placed

_MOST_COMPARED = 32  # up to this many ranks, comparing with each is cheaper than a table
_SEGMENT = 32
_CACHED_BINS = 1 << 22


class Direction(NamedTuple):
    """The rank that decides is the `extreme` of the `marked` ones: the last to pass, or the first to fail.

    A run of ranks holds a marked one if its `extreme` surplus would be marked.
    The rule stops `overshoot` ranks before the one that decides.
    """

    marked: Callable[[Array, Array], Array]
    extreme: Any
    overshoot: int


STEP_UP = Direction(lambda surplus, rank: jnp.where(surplus >= 0, rank, 0), jnp.maximum, 0)
STEP_DOWN = Direction(lambda surplus, rank: jnp.where(surplus < 0, rank, 1 << 30), jnp.minimum, 1)


def binned_threshold(scores: Array, cutoffs: Array, direction: Direction) -> Array:
    """For each column of `scores`, the cutoff at which the rule stops. There are as many cutoffs as rows."""
    cutoffs = placed(cutoffs)
    rank = (_by_comparing if len(scores) <= _MOST_COMPARED else _by_binning)(scores, cutoffs, direction)
    return jnp.append(jnp.float32(jnp.inf), cutoffs).at[rank - direction.overshoot].get(mode="clip")


def _by_comparing(scores: Array, cutoffs: Array, direction: Direction) -> Array:
    counts = (scores[:, None] >= cutoffs[None, :, None]).sum(0, jnp.int32)
    ranks = lax.broadcasted_iota(jnp.int32, counts.shape, 0) + 1
    return direction.extreme.reduce(direction.marked(counts - ranks, ranks))


def _by_binning(scores: Array, cutoffs: Array, direction: Direction) -> Array:
    """Finds the segment of ranks that holds the deciding one, and then looks inside it."""
    size, lanes = scores.shape
    # A group of lanes is binned to the end before the next, so that its bins stay in the cache.
    width = math.gcd(lanes, 32 if 32 * size <= _CACHED_BINS else 8)
    # No count exceeds the number of rows, so several lanes share a word and none carries into the next.
    bits = size.bit_length()
    fields = min(64 // bits, width)
    bins = _bins(scores.reshape(size, -1, width).swapaxes(0, 1), cutoffs, bits, fields)[..., None]

    def surpluses(segments: Array) -> list[Array]:
        """What a segment has added by each of its ranks, with the lanes of a word along the last axis."""
        shifts = bits * jnp.arange(fields, dtype=jnp.uint64)[None, None, None]
        counts = ((words >> shifts) & ((1 << bits) - 1) for words in jnp.unstack(segments))
        return list(itertools.accumulate(count.astype(jnp.int32) - 1 for count in counts))

    within = surpluses(bins)
    total, extreme = _together(within[-1], functools.reduce(direction.extreme, within))
    before = lax.cumsum(total, 1) - total
    numbers = lax.broadcasted_iota(jnp.int32, before.shape, 1)
    segment = direction.extreme.reduce(direction.marked(before + extreme, numbers), 1, keepdims=True)
    start = jnp.take_along_axis(before, segment, 1)
    chosen = enumerate(surpluses(jnp.take_along_axis(bins, segment[None], 2)), 1)
    marks = (direction.marked(start + surplus, segment * _SEGMENT + k) for k, surplus in chosen)
    return lax.collapse(functools.reduce(direction.extreme, marks), 1)[:, :width].ravel()


def _together(first: Array, second: Array) -> tuple[Array, Array]:
    """Two int32 arrays by way of one, so that one kernel makes both."""
    low = second.astype(jnp.uint32).astype(jnp.int64)
    both = lax.optimization_barrier((first.astype(jnp.int64) << 32) | low)
    return (both >> 32).astype(jnp.int32), both.astype(jnp.int32)


def _bins(scores: Array, cutoffs: Array, bits: int, fields: int) -> Array:
    """Counts each score at the first rank that it reaches, in (ranks of a segment, groups, segments, words).

    The last segment runs past the last rank, so some rank always fails.
    """
    groups, size, width = scores.shape
    segments, words = size // _SEGMENT + 1, -(-width // fields)
    cells = _SEGMENT * groups * segments * words
    # With one flat index, and increments that depend on the lane alone, XLA makes one kernel of the pass.
    ranks = jnp.arange(size, dtype=jnp.uint32)
    starts = (ranks % _SEGMENT * (groups * segments) + ranks // _SEGMENT) * words
    table = RankTable.of(cutoffs, jnp.append(starts, jnp.uint32(cells)))
    group, _, lane = jnp.indices(scores.shape, jnp.uint32, sparse=True)
    cell = table.label_of(scores) + (group * (segments * words) + lane // fields)
    ones = jnp.uint64(1) << (lane % fields * bits).astype(jnp.uint64)
    bins = jnp.zeros(cells, jnp.uint64).at[cell].add(jnp.broadcast_to(ones, cell.shape), mode="drop")
    return bins.reshape(_SEGMENT, groups, segments, words)
