"""Runs any procedure on one array of tests. Everything here works under `jit` and `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.procedures.array_scores import ArrayScores
from jaxfdr.procedures.base import Battery, Procedure, Stream, Tests, Thresholding


def step_unless_missing(stream: Stream, state: Any, pvalue: Array) -> tuple[Any, Array]:
    """`stream.step`, except that a NaN is no test: it keeps the state and has no level."""
    after, level = stream.step(state, pvalue)
    missing = jnp.isnan(pvalue)
    state = jax.tree.map(lambda old, new: jnp.where(missing, old, new), state, after)
    return state, jnp.where(missing, jnp.nan, level)


def stream_levels(stream: Stream, pvalues: Array) -> Array:
    """The level at which each p-value is tested."""
    return lax.scan(lambda state, p: step_unless_missing(stream, state, p), stream.init(), pvalues)[1]


def score_values(tests: Tests, sides: int) -> Array:
    """The `values` of `ArrayScores`, on the scale on which the tests were given."""
    return gaussian.score(tests.z, sides) if tests.signed else -tests.pvalues


def rejections(procedure: Procedure, tests: Tests) -> Array:
    """Which tests `procedure` rejects."""
    if isinstance(procedure, Stream):
        return tests.pvalues <= stream_levels(procedure, tests.pvalues)
    if isinstance(procedure, Battery):
        return procedure.reject(tests) & ~jnp.isnan(tests.pvalues)
    assert isinstance(procedure, Thresholding)
    scores = ArrayScores(score_values(tests, procedure.sides), procedure.sides, of_pvalues=not tests.signed)
    return scores.rejected_at(scores.threshold_of(procedure))
