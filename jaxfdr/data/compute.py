"""Decisions and adjusted values for an array of tests, whether it is concrete or traced."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import gaussian
from jaxfdr.data.sorting import FallingScores, ascending_order
from jaxfdr.procedures.base import Battery, Procedure, Stream, Tests, Thresholding
from jaxfdr.procedures.decide import rejections, score_values, stream_levels
from jaxfdr.spec import with_array_leaves

# Between these lengths an array is padded to a power of two, so that many lengths share compiled code.
_SHORTEST_PADDED = 1 << 10
_LONGEST_PADDED = 1 << 20
# Compiled code adjusts a few p-values sooner than NumPy does, but it rounds a subnormal result to 0.
_MOST_ADJUSTED_COMPILED = 1 << 13
_LEAST_ADJUSTED_COMPILED = 1e-290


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
        adjusted = procedure.adjusted(tests.pvalues[order], n)
        if adjusted is not None:
            found["adjusted"] = jnp.empty_like(adjusted).at[order].set(adjusted)
    if "adjusted" in found:
        agreeing = _agreeing(found["adjusted"], found["rejected"], procedure.rate(n))
        found["adjusted"] = jnp.where(jnp.isnan(values), jnp.nan, agreeing)
    return found


_compiled_results = jax.jit(traced_results, static_argnums=2)
_compiled_pvalues = jax.jit(gaussian.pvalue, static_argnums=1)


def concrete_results(procedure: Procedure, values: np.ndarray, is_z: bool) -> dict[str, Any]:
    """The same for NumPy values."""
    missing = np.isnan(values)
    present = values[~missing] if missing.any() else values
    if not len(present):
        return {"pvalues": values, "rejected": ~missing}
    if isinstance(procedure, Thresholding):
        found = _by_sorting(procedure, present, is_z)
    elif isinstance(procedure, Battery):
        found = _compiled_results(with_array_leaves(procedure.without(missing)), present, is_z)
    else:
        found = _compiled_results(with_array_leaves(procedure), _padded(present), is_z)
    return {name: _in_rows(np.asarray(value), missing, len(present)) for name, value in found.items()}


def _in_rows(value: np.ndarray, missing: np.ndarray, present: int) -> Any:
    """A number, or an array without its padding and with the missing tests back in place."""
    if value.ndim == 0:
        return float(value)
    if present == len(missing):
        return value[:present]
    rows = np.full(len(missing), False if value.dtype == bool else np.nan)
    rows[~missing] = value[:present]
    return rows


def _padded(values: np.ndarray) -> np.ndarray:
    if len(values) >= _LONGEST_PADDED:
        return values
    padded = np.full(max(_SHORTEST_PADDED, 1 << (len(values) - 1).bit_length()), np.nan)
    padded[: len(values)] = values
    return padded


def _by_sorting(procedure: Thresholding, values: np.ndarray, is_z: bool) -> dict[str, Any]:
    """Sorts on the host, as NumPy's sort is many times faster than XLA's."""
    n = len(values)
    if is_z:
        pvalues = np.asarray(_compiled_pvalues(_padded(values), procedure.sides))[:n]
        order = np.argsort(-np.abs(values) if procedure.sides == 2 else -values)
        ordered = values[order]
    else:
        pvalues = values
        order, ordered = ascending_order(values)
    adjusts = n <= _MOST_ADJUSTED_COMPILED and not pvalues[pvalues < _LEAST_ADJUSTED_COMPILED].any()
    ranked = _ranked_results(with_array_leaves(procedure), _padded(ordered), is_z, adjusts)
    ranked = {name: np.asarray(value) for name, value in ranked.items()}
    if not adjusts:
        ascending = pvalues[order] if is_z else ordered
        ranked |= _adjusted(procedure, ascending, ranked["rejected"][:n], np.float64(n))
    return {name: _unsorted(value, order) for name, value in ranked.items()} | {"pvalues": pvalues}


@functools.partial(jax.jit, static_argnums=(2, 3))
def _ranked_results(procedure: Thresholding, ordered: Array, is_z: bool, adjusts: bool) -> dict[str, Array]:
    """The results for tests that come with the strongest first, in that order."""
    tests = make_tests(ordered, is_z, procedure.sides)
    scores = FallingScores.of(score_values(tests, procedure.sides), procedure.sides, of_pvalues=not is_z)
    rejected = scores.rejected_at(scores.threshold_of(procedure))
    found = procedure.report(tests) | {"rejected": rejected}
    return found | _adjusted(procedure, tests.pvalues, rejected, scores.n) if adjusts else found


def _adjusted(procedure: Thresholding, ascending: Any, rejected: Any, n: Any) -> dict[str, Any]:
    """The entry for adjusted values, if the procedure has them. Takes NumPy or JAX arrays."""
    rate = procedure.rate(n)
    adjusted = None if rate is None else procedure.adjusted(ascending, n)
    return {} if adjusted is None else {"adjusted": _agreeing(adjusted, rejected, rate)}


def _unsorted(ranked: np.ndarray, order: np.ndarray) -> np.ndarray:
    if ranked.ndim == 0:
        return ranked
    values = np.empty(len(order), ranked.dtype)
    values[order] = ranked[: len(order)]
    return values
