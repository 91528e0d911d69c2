"""Tells XLA's CPU compiler where one loop over an array should end and the next begin."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@jax.custom_jvp
def _stored(value: jax.Array) -> jax.Array:
    # JAX 0.10 drops an optimization barrier before it fuses, but it cannot fuse across a loop. None runs.
    start = lax.optimization_barrier(False), value
    return lax.while_loop(lambda state: state[0], lambda state: (False, jnp.zeros_like(value)), start)[1]


_stored.defjvps(lambda tangent, *_: tangent)


def computed_once(value: jax.Array) -> jax.Array:
    """Keeps XLA's CPU compiler from fusing the work behind `value` into each of its readers."""
    return lax.platform_dependent(value, cpu=_stored, default=lambda x: x)


def computed_together(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Has a CPU make arrays of one shape in one loop, which does their common work once, and store them.

    The only CPU kernel with several outputs is a reduction of several arrays. So each gets a second row of
    zeros, and the two are joined by a bitwise or, which the compiled loop leaves out. It has no derivative.
    """

    def joined(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        words = [lax.bitcast_convert_type(each, f"uint{8 * each.dtype.itemsize}") for each in arrays]
        zeros = [np.zeros((), each.dtype) for each in words]
        edges = [(0, 1, 0)] + [(0, 0, 0)] * words[0].ndim
        rows = [lax.pad(each[None], zero, edges) for each, zero in zip(words, zeros, strict=True)]
        words = lax.reduce(rows, zeros, lambda first, second: list(map(jnp.bitwise_or, first, second)), [0])
        return tuple(map(lax.bitcast_convert_type, words, [each.dtype for each in arrays]))

    return lax.platform_dependent(*arrays, cpu=joined, default=lambda *arrays: arrays)
