"""Decisions and adjusted values for an array of tests, whether it is concrete or traced."""

import dataclasses
import functools
from collections import OrderedDict
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core.errors import InputError
from jaxfdr.core.functions import takes
from jaxfdr.core.host_calls import HostCall
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.data.columns import Scale
from jaxfdr.data.precision import restore_ties, traced_rounding, with_float64
from jaxfdr.data.ranked import BY_RANK, ranked_results
from jaxfdr.data.sorting import FallingScores, ascending_order
from jaxfdr.data.source import as_pvalues
from jaxfdr.data.weighting import weighted
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import key_for
from jaxfdr.procedures.base import Battery, Form, Procedure, Tests, Thresholding
from jaxfdr.procedures.decide import decisions, run_stream, score_values
from jaxfdr.procedures.vetting import require_levels

# Between these lengths an array is padded to a power of two, so that many lengths share compiled code.
_SHORTEST_PADDED = 1 << 10
_LONGEST_PADDED = 1 << 20
# Compiled code adjusts a few p-values sooner than NumPy does, but it rounds a subnormal result to 0.
_MOST_ADJUSTED_COMPILED = 1 << 13
_LEAST_ADJUSTED_COMPILED = 1e-290


def make_tests(values: Any, is_z: bool, sides: int, key: Any = None) -> Tests:
    """Both forms of the tests, from one."""
    key = None if key is None else jax.random.wrap_key_data(key, impl="threefry2x32")
    if is_z:
        return Tests(gaussian.pvalue(values, sides), values, key=key)
    return Tests(values, gaussian.cutoff(values, sides), signed=False, key=key)


def _agreeing(adjusted: Any, rejected: Any, rate: Any) -> Any:
    """Adjusted values at most 1, with a rounding error at a tie resolved the way of the decision."""
    xp = adjusted.__array_namespace__()
    rate = xp.asarray(rate, dtype=adjusted.dtype)
    form = xp.finfo(adjusted.dtype)
    just_above = rate * (1 + form.eps) + form.tiny  # nextafter has no derivative
    return xp.where(rejected, xp.minimum(adjusted, rate), xp.clip(adjusted, just_above, 1))


def traced_results(
    procedure: Procedure, values: Any, scale: Scale, sigma: Any, rounding: float, key: Any
) -> dict[str, Any]:
    """Everything that `apply` reports, in JAX alone. What the caller does not use is never computed.

    `rounding` is the relative error with which concrete `values` were given. "z" is in units of `sigma`.
    """
    if procedure.form is Form.HOST:
        raise InputError(f"{procedure} cannot run under jit, vmap or grad unless it is written in jax.numpy.")
    rounding, is_z = max(rounding, traced_rounding((procedure, values, sigma))), scale is Scale.Z

    def results(procedure: Procedure, values: Any, sigma: Any, key: Any) -> dict[str, Any]:
        values = jnp.array(values, float)
        values = values if scale in (Scale.P, Scale.Z) else as_pvalues(values, scale)
        tested = values / sigma if is_z else restore_ties(procedure, values, rounding)
        found = _results(procedure, tested, is_z, rounding, key)
        if "adjusted" in found:
            found["rate"] = jnp.asarray(procedure.rate(jnp.sum(~jnp.isnan(values)).astype(float)))
        return found | ({"z": tested} if is_z else {"pvalues": values})

    found = with_float64(results, procedure, values, sigma, key)
    if "adjusted" in found:  # rounding to the caller's precision can make new ties
        found["adjusted"] = _agreeing(found["adjusted"], found["rejected"], found.pop("rate"))
    for message, applies in found.pop("refusals", {}).items():
        # A boolean has no NaN, and "none rejected" would pass for a result.
        found = eqx.error_if(found, jax.lax.stop_gradient(applies), message)
    return found


def _results(procedure: Any, values: Array, is_z: bool, rounding: float, key: Any = None) -> dict[str, Any]:
    tests = dataclasses.replace(make_tests(values, is_z, procedure.sides, key), rounding=rounding)
    n = jnp.sum(~jnp.isnan(values)).astype(values.dtype)
    found: dict[str, Any] = procedure.report(tests) | {"pvalues": tests.pvalues}
    if procedure.form in Form.SEQUENTIAL:
        found["levels"], found["rejected"] = run_stream(procedure, tests, rounding)
    else:
        found["rejected"], estimates = decisions(procedure, tests, rounding)
        if is_z and estimates is not None:
            found["estimates"] = estimates
    if procedure.form is Form.WHOLE:
        # Ordered, as the first cause is the one to name and JAX sorts the keys of a plain dict.
        found["refusals"] = OrderedDict(procedure.refusals(tests))
    elif procedure.form in Form.THRESHOLD and procedure.rate(n) is not None:
        order = jnp.argsort(tests.pvalues)
        adjusted = procedure.adjusted(tests.pvalues[order], n)
        if adjusted is not None:
            found["adjusted"] = jnp.empty_like(adjusted).at[order].set(adjusted)
    if "adjusted" in found:
        agreeing = _agreeing(found["adjusted"], found["rejected"], procedure.rate(n))
        found["adjusted"] = jnp.where(jnp.isnan(values), jnp.nan, agreeing)
    return found


_compiled_results = jax.jit(_results, static_argnums=(2, 3))
_compiled_pvalues = jax.jit(gaussian.pvalue, static_argnums=1)


def concrete_results(
    procedure: Any,
    values: np.ndarray,
    is_z: bool,
    rounding: float,
    seed: int = 0,
    total: int | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """The same for float64 NumPy values, in units of sigma. They may be the strongest of `total` tests."""
    missing = np.isnan(values)
    present = values[~missing] if np.count_nonzero(missing) else values
    if not len(present):
        return _no_results(procedure, values, is_z)
    if total is not None and total < len(present):
        raise InputError(f"n is {total:,}, but there are {len(present):,} tests already.")
    n = np.float64(total or len(present))
    if not is_z:
        present = restore_ties(procedure, present, rounding)
    found: dict[str, Any]
    if weights is not None:
        pvalues = _pvalues(present, procedure.sides) if is_z else present
        found = ranked_results(procedure, weighted(pvalues, weights[~missing]), rounding, n)
        found["pvalues"] = pvalues
    elif procedure.form in BY_RANK and not is_z and type(procedure).report is Procedure.report:
        found = ranked_results(procedure, present, rounding, n)
    elif procedure.form in Form.THRESHOLD:
        found = _by_sorting(procedure, present, is_z, rounding, n)
    elif procedure.form is Form.WHOLE:
        battery = with_array_leaves(procedure.without(missing))
        found = _compiled_results(battery, present, is_z, rounding, key_for(seed, 0))
    elif procedure.form is Form.HOST:
        pvalues = _pvalues(present, procedure.sides) if is_z else present
        call = HostCall(
            procedure.function,
            repr(procedure),
            seed,
            len(present),
            takes_rng=takes(procedure.function, "rng"),
        )
        found = {"pvalues": pvalues, "rejected": call.rejections([None], pvalues[None])[0][0]}
    else:
        stream = with_array_leaves(procedure.for_length(len(values), precise=True))
        rows = _in_rows(present, missing, len(present)) if stream.counts_rows else present
        found = _compiled_results(stream, _padded(rows), is_z, rounding)
        if stream.counts_rows:
            found = {name: np.asarray(value)[: len(rows)][~missing] for name, value in found.items()}
        require_levels(procedure, np.asarray(found["levels"])[: len(present)])
    for message, applies in found.pop("refusals", {}).items():
        if applies:
            raise InputError(message)
    found = {name: _in_rows(np.asarray(value), missing, len(present)) for name, value in found.items()}
    return found | {"z" if is_z else "pvalues": values}


def _no_results(procedure: Procedure, values: np.ndarray, is_z: bool) -> dict[str, Any]:
    """For no tests, or only missing ones: the entries that any others would have, with nothing in them."""
    found: dict[str, Any] = {"rejected": np.zeros(len(values), bool)}
    if procedure.form is not Form.HOST:
        has_length = getattr(type(procedure), "without", Battery.without) is not Battery.without
        tests = jax.ShapeDtypeStruct((len(values) if has_length else _SHORTEST_PADDED,), jnp.float64)
        shapes = _compiled_results.eval_shape(with_array_leaves(procedure), tests, is_z, 0.0, key_for(0, 0))
        shapes.pop("refusals", None)
        for name, like in shapes.items():
            found[name] = (
                np.full(len(values), False if like.dtype == bool else np.nan) if like.ndim else np.nan
            )
    return found | {"pvalues": values} | ({"z": values} if is_z else {})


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


def _pvalues(z: np.ndarray, sides: int) -> np.ndarray:
    return np.asarray(_compiled_pvalues(_padded(z), sides))[: len(z)]


def _by_sorting(
    procedure: Thresholding, values: np.ndarray, is_z: bool, rounding: float, total: np.float64
) -> dict[str, Any]:
    """Sorts on the host, as NumPy's sort is many times faster than XLA's."""
    n = len(values)
    if is_z:
        pvalues = _pvalues(values, procedure.sides)
        order = np.argsort(-np.abs(values) if procedure.sides == 2 else -values)
        ordered = values[order]
    else:
        pvalues = values
        order, ordered = ascending_order(values)
    adjusts = n <= _MOST_ADJUSTED_COMPILED and not pvalues[pvalues < _LEAST_ADJUSTED_COMPILED].any()
    ranked = _ranked_results(with_array_leaves(procedure), _padded(ordered), is_z, rounding, adjusts, total)
    ranked = {name: np.asarray(value) for name, value in ranked.items()}
    if not adjusts:
        ascending = pvalues[order] if is_z else ordered
        ranked |= _adjusted(procedure, ascending, ranked["rejected"][:n], total)
    return {name: _unsorted(value, order) for name, value in ranked.items()} | {"pvalues": pvalues}


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _ranked_results(
    procedure: Thresholding, ordered: Array, is_z: bool, rounding: float, adjusts: bool, n: Array
) -> dict[str, Array]:
    """The results for tests that come with the strongest first, in that order."""
    tests = make_tests(ordered, is_z, procedure.sides)
    scores = FallingScores.of(score_values(tests, procedure.sides), procedure.sides, not is_z, rounding, n)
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
