"""Runs any procedure on one array of tests. Everything here works under `jit` and `vmap`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.numerics import gaussian
from jaxfdr.procedures.array_scores import ArrayScores
from jaxfdr.procedures.base import Decision, Form, Stream, Tests
from jaxfdr.procedures.sorting import decisions_of


def step_unless_missing(stream: Stream, state: Any, pvalue: Array, least: Any = None) -> tuple[Any, Decision]:
    """`stream.step`, except that a NaN is no test: it keeps the state and has no level."""
    after, (level, rejected) = stream.step(state, pvalue, least)
    missing = jnp.isnan(pvalue)
    state = jax.tree.map(lambda old, new: jnp.where(missing, old, new), stream.after_missing(state), after)
    return state, Decision(jnp.where(missing, jnp.nan, level), rejected)


def until_rejection(
    stream: Stream,
    state: Any,
    pvalue_at: Callable[[Array], Array],
    start: Any,
    stop: Any,
    log: Array | None = None,
) -> tuple[Any, Array, Array, Array | None]:
    """Tests from `start` on. Returns the state, the next candidate, and whether the last one rejected.

    A `log` shaped (candidates, 3) gets each level, the wealth after it, and the decision.
    """

    def test(carry: Any) -> Any:
        state, index, _, log = carry
        state, (level, rejected) = step_unless_missing(stream, state, pvalue_at(index))
        log = None if log is None else log.at[index].set(jnp.stack([level, stream.wealth(state), rejected]))
        return state, index + 1, rejected, log

    return lax.while_loop(
        lambda carry: (carry[1] < stop) & ~carry[2], test, (state, start, jnp.array(False), log)
    )


def least_pvalues(tests: Tests, sides: int, rounding: float) -> Array:
    """The least that each p-value was, if the tests were given with this relative error."""
    if not (rounding and tests.signed):
        return tests.pvalues * (1 - rounding)
    scores = gaussian.score(tests.z, sides)
    return gaussian.pvalue(scores * (1 + rounding * jnp.sign(scores)), sides)


def run_stream(stream: Stream, tests: Tests, rounding: float) -> Decision:
    """The level and the decision of each test."""
    stream = stream.for_length(len(tests.pvalues), precise=True)
    pvalues = tests.pvalues, least_pvalues(tests, stream.sides, rounding)
    return lax.scan(lambda state, test: step_unless_missing(stream, state, *test), stream.init(), pvalues)[1]


def score_values(tests: Tests, sides: int) -> Array:
    """The `values` of `ArrayScores`, on the scale on which the tests were given."""
    return gaussian.score(tests.z, sides) if tests.signed else -tests.pvalues


def decisions(procedure: Any, tests: Tests, rounding: float = 0.0) -> tuple[Array, Array | None]:
    """Which tests `procedure` rejects, and its own estimates if it gives any.

    A test within the relative error `rounding` of its level ties.
    """
    sides = procedure.sides
    if procedure.form in Form.SEQUENTIAL:
        return run_stream(procedure, tests, rounding).rejected, None
    if procedure.form is Form.WHOLE:
        lenient = dataclasses.replace(tests, pvalues=least_pvalues(tests, sides, rounding), rounding=rounding)
        rejected, estimates = decisions_of(procedure, lenient)
        return rejected & ~jnp.isnan(tests.pvalues), estimates
    scores = ArrayScores(score_values(tests, sides), sides, not tests.signed, rounding=rounding)
    return scores.rejected_at(scores.threshold_of(procedure)), None
