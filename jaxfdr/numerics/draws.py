"""Random numbers addressed by (seed, replicate, test, channel).

Each draw is Threefry-2x32 of its own address, so it does not depend on the chunk, core or device
that computes it, and no two addresses share a counter. `jax.random` has the same cipher, but numbers
its counters by array layout and turns only 23 bits into a float32, which leaves no tails.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.numerics.elementary import aligned, polynomial_fit, quick_log
from jaxfdr.numerics.fusion import computed_once, computed_together

#: Tests i and i + 8 of each 16 share the bits behind a pair of normals, so tiles come in 16s.
ROW_MULTIPLE = 16
#: The parts of a simulation, each of which has channels of its own.
MEAN_PART, NOISE_PART, NULL_PART, COUNT_PART, DESIGN_PART, SPREAD_PART, PROCEDURE_PART = range(7)
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
# Each step waits for the last, and a core overlaps the work on several vectors only if such chains are short.
_STAGE_ENDS = (7, 14, 20)
_CHANNELS_PER_PART = 1 << 16

_sine_ratio = polynomial_fit(lambda s: np.sin(np.pi / 2 * np.sqrt(s)) / np.sqrt(s), 0, 1, degree=4)


@jax.jit  # so that its many steps are traced once
def threefry(key: tuple[Array, Array], first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), unrolled."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA)
    first, second = computed_once(first + keys[0]), computed_once(second + keys[1])
    for done, shift in zip(range(1, 21), itertools.cycle(_ROTATIONS), strict=False):
        first = first + second
        second = ((second << shift) | (second >> (32 - shift))) ^ first
        if done % 4 == 0:
            group = done // 4
            first, second = first + keys[group % 3], second + (keys[(group + 1) % 3] + group)
        if done in _STAGE_ENDS:
            first, second = computed_together(first, second)
    return first, second


def tile_count(tests: Any, rows: int) -> Any:
    """The tiles that `tests` fill."""
    return (tests + (rows - 1)) // rows


def key_for(seed: int, replicate: int) -> np.ndarray:
    """The cipher key of a replicate. The counter holds the low 32 bits of its index, the key the rest."""
    return np.random.SeedSequence(seed, spawn_key=(replicate >> 32,)).generate_state(2)


def _to_float32(word: Array) -> Array:
    # Through int32, for which every CPU has a vector instruction.
    return word.astype(jnp.int32).astype(jnp.float32)


@jax.jit
def _box_muller(high: Array, low: Array) -> tuple[Array, ...]:
    trailing = ((high & 0xFF) << 16) | (low >> 16)
    uniform = _to_float32(high >> 8) * 2.0**-24 + (_to_float32(trailing) + 0.5) * 2.0**-48
    [radius] = computed_together(jnp.sqrt(-2 * quick_log(uniform)))

    def coordinate(offset: int) -> Array:
        # The angle is a fraction of a turn in an int32, so a quarter turn wraps around by itself.
        angle = jnp.abs(_to_float32((low << 16) + np.uint32(offset))) * 2.0**-30 - 1
        return radius * (angle * _sine_ratio(angle * angle))

    return computed_together(coordinate(1 << 15), coordinate((1 << 15) + (1 << 30)))


class Draws(eqx.Module):
    """The randomness of a tile: `rows` consecutive tests of many replicates, shaped (rows, lanes).

    A lane is one replicate. A model is asked for one tile after another, until it has given all n tests.
    Calls on different channels are independent. Use each channel for one kind of draw.
    """

    key: Array
    replicates: Array
    start: Array
    rows: int = eqx.field(static=True)
    unroll: int = eqx.field(static=True, default=1)

    @property
    def lanes(self) -> int:
        """The number of replicates."""
        return len(self.replicates)

    @property
    def positions(self) -> Array:
        """Each row's test, counted from 0, shaped (rows, 1). The last tile runs past n."""
        return (self.start + jnp.arange(self.rows, dtype=jnp.int64))[:, None]

    def at(self, start: Array | int, rows: int) -> "Draws":
        """Another tile of the same replicates."""
        return dataclasses.replace(self, start=jnp.asarray(start, jnp.int64), rows=rows)

    def covering(self, size: int) -> "Draws":
        """One tile with the first `size` tests of the same replicates."""
        return self.at(0, tile_count(size, ROW_MULTIPLE) * ROW_MULTIPLE)

    def lane_keys(self) -> Array:
        """A key of its own for each replicate, shaped (lanes, 2)."""
        return jnp.stack(self._bits(0, jnp.zeros(1, jnp.uint32)), axis=1)

    def part(self, index: int) -> "Draws":
        """The same tile on channels of its own, for one part of a simulation."""
        offset = np.array([0, index * _CHANNELS_PER_PART], np.uint32)
        return dataclasses.replace(self, key=self.key + offset)

    def copy(self, index: Any) -> "Draws":
        """The same tile with every channel drawn afresh, for each index."""
        return dataclasses.replace(self, key=self.key + jnp.array([index + 1, 0], jnp.uint32))

    def scan(self, step: Callable[[Any, Any], tuple[Any, Any]], state: Any, rows: Any) -> tuple[Any, Any]:
        """`lax.scan` down the rows, unrolled as far as suits the device."""
        return lax.scan(step, state, rows, unroll=self.unroll)

    def uniform(self, channel: int = 0, positions: Array | None = None) -> Array:
        """Float64 uniforms on (0, 1), from 52 bits. Other `positions` than the tile's may differ by lane."""
        high, low = self._bits(channel, self.positions if positions is None else positions)
        mantissa = (high.astype(jnp.uint64) << 20) | (low >> 12).astype(jnp.uint64)
        one_to_two = lax.bitcast_convert_type(mantissa | (1023 << 52), jnp.float64)
        return one_to_two - (1 - 2.0**-53)

    def signed_uniform(self, channel: int = 0) -> Array:
        """Float32 uniforms on (0, 1) with a random sign, at full relative precision down to 2^-38."""
        high, low = self._bits(channel, self.positions)
        size = _to_float32(high >> 1) * 2.0**-31 + _to_float32((low >> 1) | 1) * 2.0**-62
        size = jnp.minimum(size, 1 - 2.0**-24)
        return jnp.where((high & 1) == 1, size, -size)

    def normal(self, channel: int = 0) -> Array:
        """Float32 normals by Box-Muller, with 48 bits for the radius: tails are right to 2e-15."""
        half = ROW_MULTIPLE // 2
        pairs = jnp.arange(self.rows // 2, dtype=jnp.uint32)[:, None]
        both = self._normal_pairs(channel, self.start.astype(jnp.uint32) + 2 * pairs - pairs % half)
        first, second = (each.reshape(-1, 1, half * self.lanes) for each in both)
        if self.lanes > ROW_MULTIPLE:
            normals = jnp.where(np.array([True, False])[None, :, None], first, second)
            return normals.reshape(self.rows, self.lanes)
        # With few lanes, work that is fused with the shuffle into rows would not fill a vector.
        normals = jnp.concatenate([computed_once(first), computed_once(second)], axis=1)
        return computed_once(computed_once(normals).reshape(self.rows, self.lanes))

    def by_block(
        self, size: int | None, channel: int, transform: Callable[[Array], Array] = jnp.asarray
    ) -> Array:
        """A normal for each block of `size` tests, or for the whole replicate, after `transform`."""
        if size is None:
            return computed_once(transform(self._normal_pairs(channel, jnp.zeros((1, 1), int))[0]))
        first = self.start // size
        spanned = first + jnp.arange(min(self.rows, (self.rows - 2) // size + 2))
        values = computed_once(transform(self._normal_pairs(channel, spanned[:, None])[0]))
        blocks = (self.positions[:, 0] // size - first).astype(jnp.uint32)
        return computed_once(values.at[computed_once(blocks)].get(mode="promise_in_bounds"))

    def _normal_pairs(self, channel: int, positions: Array) -> tuple[Array, ...]:
        return _box_muller(*self._bits(channel, positions))

    def student_t(self, df: Any) -> Array:
        """Float32 t variables, from channels 0 and 1."""
        # Bailey's polar method: stretch the radius of a normal pair, and keep one coordinate.
        first, second = computed_once(self.normal(0)), self.normal(1)
        stretch = computed_once(jnp.maximum((first * first + second * second) * jnp.float32(1 / df), 1e-20))
        return first * jnp.sqrt(jnp.expm1(stretch) / stretch)

    def _bits(self, channel: int, positions: Array) -> tuple[Array, Array]:
        counters = aligned(self.replicates, positions.astype(jnp.uint32))
        return threefry((self.key[0], self.key[1] + channel), *counters)
