"""Decisions and adjusted values for an array of tests, whether it is concrete or traced."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import gaussian
from jaxfdr.procedures.array_scores import SortedScores
from jaxfdr.procedures.base import Battery, Procedure, Stream, Tests, Thresholding
from jaxfdr.procedures.decide import rejections, stream_levels
from jaxfdr.spec import with_array_leaves


def make_tests(values: Any, is_z: bool, sides: int) -> Tests:
    """Both forms of the tests, from one."""
    if is_z:
        return Tests(gaussian.pvalue(values, sides), values)
    return Tests(values, gaussian.cutoff(values, sides), signed=False)


def _agreeing(adjusted: Any, rejected: Any, rate: Any) -> Any:
    """Adjusted values at most 1, with a rounding error at a tie settled the way of the decision."""
    xp = adjusted.__array_namespace__()
    rate = xp.asarray(rate, dtype=adjusted.dtype)
    return xp.where(rejected, xp.minimum(adjusted, rate), xp.clip(adjusted, xp.nextafter(rate, 2), 1))


def traced_results(procedure: Procedure, values: Array, is_z: bool) -> dict[str, Any]:
    """Everything that `apply` reports, in JAX alone. What the caller does not use is never computed."""
    tests = make_tests(values, is_z, procedure.sides)
    n = jnp.sum(~jnp.isnan(values)).astype(values.dtype)
    found = procedure.report(tests) | {"pvalues": tests.pvalues, "rejected": rejections(procedure, tests)}
    if isinstance(procedure, Stream):
        found["levels"] = stream_levels(procedure, tests.pvalues)
    elif isinstance(procedure, Thresholding) and procedure.rate(n) is not None:
        order = jnp.argsort(tests.pvalues)
        if (adjusted := procedure.adjusted(tests.pvalues[order], n)) is not None:
            found["adjusted"] = jnp.empty_like(adjusted).at[order].set(adjusted)
    if "adjusted" in found:
        agreeing = _agreeing(found["adjusted"], found["rejected"], procedure.rate(n))
        found["adjusted"] = jnp.where(jnp.isnan(values), jnp.nan, agreeing)
    return found


_compiled_results = jax.jit(traced_results, static_argnums=2)


def concrete_results(procedure: Procedure, values: np.ndarray, is_z: bool) -> dict[str, Any]:
    """The same for NumPy values, where NumPy's sort is many times faster than XLA's."""
    missing = np.isnan(values)
    present = values[~missing] if missing.any() else values
    if not len(present):
        return {"pvalues": values, "rejected": ~missing}
    if isinstance(procedure, Thresholding):
        found = _threshold(procedure, present, is_z)
    else:
        # Padding lets streams of any length share compiled code.
        procedure = procedure.without(missing) if isinstance(procedure, Battery) else procedure
        padded = _padded(present) if isinstance(procedure, Stream) else present
        found = jax.device_get(_compiled_results(with_array_leaves(procedure), padded, is_z))
    return {name: _in_rows(np.asarray(value), missing) for name, value in found.items()}


def _in_rows(value: np.ndarray, missing: np.ndarray) -> Any:
    if value.ndim == 0:
        return float(value)
    if not missing.any():
        return value[: len(missing)]
    rows = np.full(len(missing), False if value.dtype == bool else np.nan)
    rows[~missing] = value[: np.count_nonzero(~missing)]
    return rows


def _padded(values: np.ndarray) -> np.ndarray:
    size = max(1024, 1 << (len(values) - 1).bit_length()) if len(values) < 1 << 20 else len(values)
    return np.pad(values, (0, size - len(values)), constant_values=np.nan) if size > len(values) else values


def ascending_order(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`argsort` of non-negative floats and the sorted values, in half the time.

    Their bits sort as they do. With each index in place of the lowest bits, a plain sort leaves them
    so nearly in order that a stable sort finishes in one pass.
    """
    index_mask = (1 << len(values).bit_length()) - 1
    order = values.view(np.int64) & ~index_mask
    order |= np.arange(len(values))
    order.sort()
    order &= index_mask
    nearly = values[order]
    finish = np.argsort(nearly, kind="stable")
    return order[finish], nearly[finish]


@functools.partial(jax.jit, static_argnums=2)
def _count_and_report(procedure: Thresholding, ordered: Array, is_z: bool) -> tuple[Array, dict[str, Array]]:
    scores = SortedScores.of(ordered if is_z else -ordered, procedure.sides, of_pvalues=not is_z)
    count = jnp.sum(scores.rejected_at(scores.threshold_of(procedure)))
    return count, procedure.report(make_tests(ordered, is_z, procedure.sides))


_pvalues = jax.jit(gaussian.pvalue, static_argnums=1)


def _threshold(procedure: Thresholding, values: np.ndarray, is_z: bool) -> dict[str, Any]:
    n = len(values)
    if is_z:
        scores = np.abs(values) if procedure.sides == 2 else values
        order = np.argsort(-scores)
        pvalues = np.asarray(_pvalues(_padded(values), procedure.sides))[:n]
        ordered, ascending = scores[order], pvalues[order]
    else:
        order, ordered = ascending_order(values)
        pvalues, ascending = values, ordered
    count, found = jax.device_get(_count_and_report(with_array_leaves(procedure), _padded(ordered), is_z))
    rejected = np.zeros(n, bool)
    rejected[order[:count]] = True
    rate = procedure.rate(np.float64(n))
    if rate is not None and (adjusted := procedure.adjusted(ascending, np.float64(n))) is not None:
        found["adjusted"] = np.empty(n)
        found["adjusted"][order] = _agreeing(adjusted, np.arange(n) < count, rate)
    return found | {"pvalues": pvalues, "rejected": rejected}
