"""A stream that is fed one p-value at a time."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr import checks
from jaxfdr.data.precision import restore_ties, rounding_of
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.decide import step_with_ties
from jaxfdr.procedures.vetting import require_levels, vet_procedure
from jaxfdr.runtime import sequential_float64
from jaxfdr.spec import with_array_leaves


@jax.jit
def _readings(stream: Stream, state: Any, rejected: Any = False) -> tuple[Any, jax.Array]:
    # One array, as each transfer costs about as much as the test.
    return state, jnp.stack([stream.level(state), stream.wealth(state), rejected])


@jax.jit
def _advance(stream: Stream, state: Any, pvalue_and_least: Any) -> tuple[Any, jax.Array]:
    state, _, rejected = step_with_ties(stream, state, *pvalue_and_least)
    return _readings(stream, state, rejected)


class LiveStream:
    """Holds a stream procedure between tests. `level` is that of the next test. It can be pickled."""

    def __init__(self, procedure: Stream) -> None:
        self.procedure = checks.instance("The procedure", procedure, Stream, "a stream such as LORD(q=0.05)")
        vet_procedure(procedure, 1)
        self.tests = self.rejections = 0
        self._leaves = with_array_leaves(procedure)
        with sequential_float64():
            self._keep(*_readings(self._leaves, self._leaves.init()))

    def test(self, pvalue: float | None) -> bool:
        """Whether `pvalue` is rejected. A missing one (None or NaN) is no test, and changes nothing."""
        if pvalue is None or (isinstance(pvalue, float | np.floating) and math.isnan(pvalue)):
            return False
        value = checks.real(f"The p-value of test {self.tests + 1}", pvalue, "[0, 1]")
        require_levels(self.procedure, np.array([self.level]), self.tests + 1)
        rounding = rounding_of(np.asarray(pvalue).dtype)
        value = restore_ties(self.procedure, value, rounding)
        with sequential_float64():
            rejected = self._keep(
                *_advance(self._leaves, self._state, np.array([value, value * (1 - rounding)]))
            )
        self.tests += 1
        self.rejections += rejected
        return rejected

    def _keep(self, state: Any, readings: jax.Array) -> bool:
        """Stores what a step gave, and returns its decision."""
        # As NumPy values, the state keeps its precision through a pickle.
        self._state = jax.tree.map(np.asarray, state)
        self.level, self.wealth, rejected = np.asarray(readings).tolist()
        return bool(rejected)

    def __repr__(self) -> str:
        return f"{self.procedure}: {self.rejections} of {self.tests} rejected, next level {self.level:.4g}"
