"""The same draws, in a form that a GPU makes in one kernel."""

import jax.numpy as jnp
from jax import Array

from jaxfdr.numerics.draws import ROW_MULTIPLE, Draws


class UnpairedDraws(Draws):
    """Both tests of a pair work out its bits, as handing them over would take a trip through memory."""

    def normal(self, channel: int = 0) -> Array:
        tests = self.positions.astype(jnp.uint32)
        offsets = tests & (ROW_MULTIPLE // 2)
        first, second = self._normal_pairs(channel, tests - offsets)
        return jnp.where(offsets == 0, first, second)
