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


def step_with_ties(stream: Stream, state: Any, pvalue: Array, least: Array) -> tuple[Any, Array, Array]:
    """The next state, the level and the decision, for a p-value that was perhaps `least` before rounding."""
    level = stream.level(state)
    rejected = least <= level * (1 + 4 * jnp.finfo(float).eps)
    # `update` compares exactly, so it is given a tie as the level itself.
    pvalue = jnp.where(rejected, jnp.minimum(pvalue, level), pvalue)
    return *step_unless_missing(stream, state, pvalue), rejected


def least_pvalues(tests: Tests, sides: int, rounding: float) -> Array:
    """The least that each p-value was, if the tests were given with this relative error."""
    if not (rounding and tests.signed):
        return tests.pvalues * (1 - rounding)
    scores = gaussian.score(tests.z, sides)
    return gaussian.pvalue(scores * (1 + rounding * jnp.sign(scores)), sides)


def run_stream(stream: Stream, tests: Tests, rounding: float) -> tuple[Array, Array]:
    """The level and the decision of each test."""

    def step(state: Any, test: tuple[Array, Array]) -> Any:
        state, level, rejected = step_with_ties(stream, state, *test)
        return state, (level, rejected)

    return lax.scan(step, stream.init(), (tests.pvalues, least_pvalues(tests, stream.sides, rounding)))[1]


def score_values(tests: Tests, sides: int) -> Array:
    """The `values` of `ArrayScores`, on the scale on which the tests were given."""
    return gaussian.score(tests.z, sides) if tests.signed else -tests.pvalues


def rejections(procedure: Procedure, tests: Tests, rounding: float = 0.0) -> Array:
    """Which tests `procedure` rejects. A test within the relative error `rounding` of its level ties."""
    sides = procedure.sides
    if isinstance(procedure, Stream):
        return run_stream(procedure, tests, rounding)[1]
    if isinstance(procedure, Battery):
        lenient = Tests(least_pvalues(tests, sides, rounding), tests.z, tests.signed)
        return procedure.reject(lenient) & ~jnp.isnan(tests.pvalues)
    assert isinstance(procedure, Thresholding)
    scores = ArrayScores(score_values(tests, sides), sides, not tests.signed, rounding=rounding)
    return scores.rejected_at(scores.threshold_of(procedure))
