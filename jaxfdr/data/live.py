"""A stream that is fed one p-value at a time."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr import checks
from jaxfdr.procedures.base import Stream
from jaxfdr.spec import with_array_leaves


@jax.jit
def _readings(stream: Stream, state: Any) -> tuple[Any, jax.Array]:
    return state, jnp.stack([stream.level(state), stream.wealth(state)])


@jax.jit
def _advance(stream: Stream, state: Any, pvalue: Any) -> tuple[Any, jax.Array]:
    return _readings(stream, stream.step(state, pvalue)[0])


class LiveStream:
    """Holds a stream procedure between tests. `level` is that of the next test. It can be pickled."""

    def __init__(self, procedure: Stream) -> None:
        self.procedure = checks.instance("The procedure", procedure, Stream, "a stream such as LORD(q=0.05)")
        self.tests = self.rejections = 0
        self._leaves = with_array_leaves(procedure)
        with jax.enable_x64(True):
            self._keep(*_readings(self._leaves, self._leaves.init()))

    def test(self, pvalue: float | None) -> bool:
        """Whether `pvalue` is rejected. A missing one (None or NaN) is no test, and changes nothing."""
        if pvalue is None or (isinstance(pvalue, float | np.floating) and math.isnan(pvalue)):
            return False
        pvalue = checks.real(f"The p-value of test {self.tests + 1}", pvalue, "[0, 1]")
        rejected = pvalue <= self.level
        with jax.enable_x64(True):
            self._keep(*_advance(self._leaves, self._state, np.float64(pvalue)))
        self.tests += 1
        self.rejections += rejected
        return rejected

    def _keep(self, state: Any, readings: jax.Array) -> None:
        # As NumPy values, the state keeps its precision through a pickle.
        self._state = jax.tree.map(np.asarray, state)
        self.level, self.wealth = np.asarray(readings).tolist()

    def __repr__(self) -> str:
        return f"{self.procedure}: {self.rejections} of {self.tests} rejected, next level {self.level:.4g}"
