"""Checks that a user's procedure keeps the promises of its base class, on which the engines rely."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.probing import blaming, compiled_shapes, element_by_element, once_for_each, traced_shapes
from jaxfdr.core.spec import is_wholly_built_in
from jaxfdr.procedures.base import LEAST_LEVEL, Form, Procedure, Stream, Tests
from jaxfdr.procedures.function import Function
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.names import refuse_method_name
from jaxfdr.procedures.selectors import CutoffRule

MOST_PROCEDURES = 100
_RANKS = 1 << 14
_PROBED_TESTS = 4096
_ROUNDING = 1e-9

#: A procedure, or a function of the p-values.
AnyProcedure = Procedure | Callable[..., Any]
Procedures = AnyProcedure | Iterable[AnyProcedure] | Mapping[str, AnyProcedure]


def labelled_procedures(procedures: Any, n: Any) -> tuple[list[str], list[Any]]:
    """Checks one procedure, several, or a dict from label to procedure, for n tests."""
    several = isinstance(procedures, Iterable) and not isinstance(procedures, str)
    listed = list(islice(procedures, MOST_PROCEDURES + 1)) if several else [procedures]
    if not 1 <= len(listed) <= MOST_PROCEDURES:
        raise InputError(f"Give from 1 to {MOST_PROCEDURES} procedures in one call.")
    if isinstance(procedures, Mapping):
        return list(map(str, listed)), [require_procedure(procedures[label], n) for label in listed]
    checked = [require_procedure(each, n) for each in listed]
    labels = [str(k) if checks.is_traced(each) else repr(each) for k, each in enumerate(checked)]
    # Two functions can have one name, as all lambdas do.
    clashes = [callable(each) and labels.count(label) > 1 for each, label in zip(listed, labels, strict=True)]
    return [f"{label} #{k + 1}" if clashes[k] else label for k, label in enumerate(labels)], checked


def require_procedure(procedure: Any, n: Any = None) -> Any:
    """Refuses all but a procedure, and one that would give a wrong figure or a traceback on n tests.

    Use the procedure that this returns: a plain function comes back wrapped.
    """
    if isinstance(procedure, str):
        refuse_method_name(procedure)
    if callable(procedure) and not isinstance(procedure, type | Procedure):
        procedure = Function(procedure)
    checks.instance(
        "A procedure", procedure, Procedure, "one such as BH(q=0.1), or a function of the p-values"
    )
    if not n or checks.is_traced(n):
        return procedure
    procedure.require_length(n)
    if procedure.form is Form.HOST:
        found = compiled_shapes(procedure.reject, procedure.function, Tests.shaped(n))
        if found is not None:
            _require_decisions(repr(procedure), found, n)
        return dataclasses.replace(procedure, _compiles=found is not None)
    rate = getattr(procedure, "q", getattr(procedure, "alpha", 1))
    if not is_wholly_built_in(procedure):
        _vet(procedure, n)
    elif isinstance(rate, float) and rate < 1e-300 * n:
        raise InputError(f"Among {n:,} tests, the levels of {procedure} are too small for a float64.")
    return procedure


def require_stream(procedure: Any, n: int = 1) -> Stream:
    """The same where only a stream will do."""
    return require_procedure(
        checks.instance("The procedure", procedure, Stream, "a stream such as LORD(q=0.05)"), n
    )


@once_for_each
def _vet(procedure: Any, n: int) -> None:
    z = np.linspace(-40, 40, 160)
    _require(
        np.isfinite(element_by_element(procedure, "shrinkage", z)),
        procedure,
        "shrinkage",
        "z",
        z,
        "be finite",
    )
    if procedure.form in Form.CUTOFFS:
        _vet_levels(procedure, n)
    elif procedure.form is Form.WHOLE:
        _require_decisions(
            f"{type(procedure).__name__}.reject", traced_shapes(procedure, "reject", Tests.shaped(n)), n
        )
    elif procedure.form is Form.WEALTH_CHAIN:
        _vet_spending(procedure, n)
    elif procedure.form in Form.SEQUENTIAL:
        _vet_stream(procedure, n)


def _require(holds: Any, owner: Any, method: str, variable: str, values: Any, rule: str) -> None:
    if not holds.all():
        place = f"{variable} = {values[holds.argmin()]:.6g}"
        raise InputError(f"{type(owner).__name__}.{method} must {rule}, and fails to at {place}.")


def _vet_levels(rule: Any, n: int) -> None:
    """Tries every rank, or else those at both ends and a spread between."""
    ends = np.arange(_RANKS)
    ranks = np.sort(np.concatenate([1 + ends, np.geomspace(1, n, _RANKS).round(), n - ends]).clip(1, n))
    name = "price" if rule.form is Form.PENALIZED else "level"
    values = element_by_element(rule, name, ranks, np.float64(n))
    before = np.append(values[0], values[:-1])

    def require(holds: np.ndarray, what: str) -> None:
        _require(holds | np.isclose(values, before, rtol=_ROUNDING, atol=0), rule, name, "k", ranks, what)

    if rule.form is Form.PENALIZED:
        _require(np.isfinite(values), rule, name, "k", ranks, "be finite")
        require(values < before, "not rise as k grows")
        return
    _require(values >= 0, rule, name, "k", ranks, "be a number of at least 0")
    if rule.form is Form.SINGLE_STEP:
        require(values == before, "be the same for every k")
    require((values > before) | (values >= 1), "not fall as k grows")
    if rule.rate(np.float64(n)) is not None:
        with blaming(f"{type(rule).__name__}.rate"):
            bends = np.asarray(_departure_from_proportion(rule, ranks, np.float64(n)))
        if np.nanmax(np.abs(bends[values < 1]), initial=0) > 1e-6:
            raise InputError(
                f"{type(rule).__name__}'s levels are not proportional to its rate, "
                "so its adjusted p-values would be wrong; remove rate."
            )


@jax.jit
def _departure_from_proportion(rule: CutoffRule, ranks: Any, n: Any) -> Any:
    """The elasticity of level / rate in the fields that set the rate."""
    numbers, rest = eqx.partition(rule, eqx.is_inexact_array)

    def rate(numbers: Any) -> Any:
        return jnp.asarray(eqx.combine(numbers, rest).rate(n), float)

    def log_ratio(numbers: Any) -> Any:
        return jnp.log(
            jnp.broadcast_to(eqx.combine(numbers, rest).level(ranks, n), ranks.shape) / rate(numbers)
        )

    direction = jax.tree.map(lambda slope, value: value * (slope != 0), jax.grad(rate)(numbers), numbers)
    return jax.jvp(log_ratio, (numbers,), (direction,))[1]


def _require_decisions(name: str, found: Any, n: int) -> None:
    rejected, *estimates = found if isinstance(found, tuple) and len(found) == 2 else [found]
    if (getattr(rejected, "shape", None), getattr(rejected, "dtype", None)) != ((n,), bool):
        given = (
            f"{rejected.dtype} of shape {rejected.shape}"
            if hasattr(rejected, "shape")
            else type(found).__name__
        )
        raise InputError(f"{name} must return {n} booleans, one a test, not {given}.")
    if any(getattr(each, "shape", None) != (n,) for each in estimates):
        raise InputError(f"Beside its booleans, {name} can return only {n} estimates.")


@jax.jit
def _probe(stream: Stream) -> tuple[Any, Any]:
    """Levels and wealths, shaped (tests, runs), in runs that range from rejecting nothing to everything."""
    uniforms = np.random.default_rng(0).random((_PROBED_TESTS, 1))

    def step(state: Any, pvalue: Any) -> Any:
        after, (level, _) = stream.step(state, pvalue)
        return after, (level, stream.wealth(state))

    pvalues = np.maximum(uniforms ** np.array([0, 1, 3, 10, 1e4]), 1e-300)
    return jax.vmap(lambda run: lax.scan(step, stream.init(), run)[1], 1, 1)(pvalues)


def _vet_spending(stream: AlphaInvesting, n: int) -> None:
    element_by_element(stream.rule, "spend", np.full(_RANKS, stream.w0))
    wealths = np.asarray(_probe(stream)[1])[:n]
    wealths = np.geomspace(np.nanmax(wealths), max(np.nanmin(wealths), 1e-100), _RANKS)
    bets = element_by_element(stream.rule, "spend", wealths)
    _require(bets >= LEAST_LEVEL, stream.rule, "spend", "wealth", wealths, "be a number of at least 0")


def _vet_stream(stream: Stream, n: int) -> None:
    name = type(stream).__name__
    state = traced_shapes(stream, "init")
    level = traced_shapes(stream, "level", state)
    if getattr(level, "shape", None) != ():
        raise InputError(f"{name}.level must return one number.")
    traced_shapes(stream, "update", state, level, np.float64(1))
    with blaming(f"{name}.update, which must return a state of the shapes and types of init's,"):
        levels = np.asarray(_probe(stream)[0])[:n]
    require_levels(stream, levels.min(1))


def require_levels(stream: Any, levels: np.ndarray, first: int = 1) -> None:
    """Refuses a NaN or negative level among those of the tests from number `first` on."""
    tests = range(first, first + len(levels))
    _require(levels >= LEAST_LEVEL, stream, "level", "test", tests, "be a number of at least 0")
