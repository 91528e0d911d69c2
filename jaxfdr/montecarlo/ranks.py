"""Finds the first rank whose cutoff a score reaches, in two look-ups however many ranks there are.

A binary search would take a look-up for each halving, and XLA launches a kernel for every two of those. Here
each float32 that could be a cutoff has one bit, which is set if it is one, and a search counts the set bits.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_STEPS = 1 << 23  # the float32s from 1 up to 2
_FARTHEST = 64  # it stands for infinity, as no level has a finite cutoff beyond 39
_MIDDLE = 7 * _STEPS  # from 0 to 1, and then six doublings
_WORDS = 2 * _MIDDLE // 32 + 1


def _place(scores: Array) -> Array:
    """Numbers the float32s from the highest down. Between -1 and 1, a place is a step of 2^-23."""
    size = jnp.where(jnp.isinf(scores), _FARTHEST, jnp.clip(jnp.abs(scores), 1, _FARTHEST - 1))
    beyond_one = lax.bitcast_convert_type(size, jnp.int32) - np.float32(1).view(np.int32)
    within_one = jnp.floor(jnp.clip(scores, -1, 1) * _STEPS).astype(jnp.int32)
    return (_MIDDLE - within_one - jnp.where(scores < 0, -beyond_one, beyond_one)).astype(jnp.uint32)


def placed(cutoffs: Array) -> Array:
    """The cutoffs of successive ranks as a `RankTable` needs them: on its steps, and never rising.

    That moves a cutoff by no more than 2^-24, or than the error with which it was computed.
    """
    return lax.cummin(jnp.round(cutoffs * _STEPS) / _STEPS)


def _at(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds")


def _cutoffs_before(words: Array, places: Array) -> Array:
    word = _at(words, places >> 5)
    earlier = word.astype(jnp.uint32) & ((jnp.uint32(1) << (places & 31)) - 1)
    return (word >> 32).astype(jnp.uint32) + lax.population_count(earlier)


class RankTable(NamedTuple):
    """A word has the bits of 32 places, and above them the number of bits that are set in earlier words.

    `labels` has that of the first rank of each distinct cutoff. The `last` place is that of the lowest.
    """

    words: Array
    labels: Array
    last: Array

    @staticmethod
    def of(cutoffs: Array, labels: Array) -> "RankTable":
        """For cutoffs that are `placed`. There is a label for each, and a last one for reaching none."""
        places, size = _place(cutoffs), len(cutoffs)
        is_new = jnp.append(True, places[1:] != places[:-1]).astype(jnp.uint32)
        bits = jnp.zeros(_WORDS, jnp.uint32).at[places >> 5].add(is_new << (places & 31))
        set_bits = lax.population_count(bits)
        words = ((lax.cumsum(set_bits) - set_bits).astype(jnp.uint64) << 32) | bits.astype(jnp.uint64)
        ranks = jnp.full(size + 1, size, jnp.uint32)
        ranks = ranks.at[_cutoffs_before(words, places)].min(jnp.arange(size, dtype=jnp.uint32))
        return RankTable(words, labels[ranks], places[-1])

    def label_of(self, scores: Array) -> Array:
        """The label of the first rank whose cutoff each score reaches. A NaN reaches none."""
        # Most scores are below every cutoff. They all read one word, which so stays in the cache.
        places = jnp.minimum(jnp.where(jnp.isnan(scores), self.last + 1, _place(scores)), self.last + 1)
        return _at(self.labels, _cutoffs_before(self.words, places))
