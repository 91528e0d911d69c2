"""Checks that a user's procedure keeps the promises of its base class, on which the engines rely."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxfdr.errors import InputError
from jaxfdr.probing import blaming, element_by_element, once_for_each, traced_shapes
from jaxfdr.procedures.base import LEAST_LEVEL, Battery, Procedure, Stream, Tests
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.penalized import PenalizedRule
from jaxfdr.procedures.selectors import CutoffRule, SingleStepRule
from jaxfdr.spec import is_wholly_built_in

_RANKS = 1 << 14
_PROBED_TESTS = 4096
_ROUNDING = 1e-9


def vet_procedure(procedure: Procedure, n: int) -> None:
    """Refuses a procedure that would give a wrong figure, or a traceback, on n tests."""
    if not is_wholly_built_in(procedure):
        _vet(procedure, n)
    elif (
        isinstance(rate := getattr(procedure, "q", getattr(procedure, "alpha", 1)), float)
        and rate < 1e-300 * n
    ):
        raise InputError(f"Among {n:,} tests, the levels of {procedure} are too small for a float64.")


@once_for_each
def _vet(procedure: Procedure, n: int) -> None:
    z = np.linspace(-40, 40, 160)
    _require(
        np.isfinite(element_by_element(procedure, "shrinkage", z)),
        procedure,
        "shrinkage",
        "z",
        z,
        "be finite",
    )
    if isinstance(procedure, CutoffRule):
        _vet_levels(procedure, n)
    elif isinstance(procedure, Battery):
        _vet_battery(procedure, n)
    elif isinstance(procedure, AlphaInvesting):
        _vet_spending(procedure, n)
    elif isinstance(procedure, Stream):
        _vet_stream(procedure, n)


def _require(holds: Any, owner: Any, method: str, variable: str, values: Any, rule: str) -> None:
    if not holds.all():
        place = f"{variable} = {values[holds.argmin()]:.6g}"
        raise InputError(f"{type(owner).__name__}.{method} must {rule}, and fails to at {place}.")


def _vet_levels(rule: CutoffRule, n: int) -> None:
    """Tries every rank, or else those at both ends and a spread between."""
    ends = np.arange(_RANKS)
    ranks = np.sort(np.concatenate([1 + ends, np.geomspace(1, n, _RANKS).round(), n - ends]).clip(1, n))
    name = "price" if isinstance(rule, PenalizedRule) else "level"
    values = element_by_element(rule, name, ranks, np.float64(n))
    before = np.append(values[0], values[:-1])

    def require(holds: np.ndarray, what: str) -> None:
        _require(holds | np.isclose(values, before, rtol=_ROUNDING, atol=0), rule, name, "k", ranks, what)

    if isinstance(rule, PenalizedRule):
        _require(np.isfinite(values), rule, name, "k", ranks, "be finite")
        require(values < before, "not rise as k grows")
        return
    _require(values >= 0, rule, name, "k", ranks, "be a number of at least 0")
    if isinstance(rule, SingleStepRule):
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


def _vet_battery(battery: Battery, n: int) -> None:
    tests = Tests(*[jax.ShapeDtypeStruct((n,), jnp.float64)] * 2)  # type: ignore[arg-type]
    found = traced_shapes(battery, "reject", lambda own, tests: own.reject(tests), battery, tests)
    if (getattr(found, "shape", None), getattr(found, "dtype", None)) != ((n,), bool):
        given = f"{found.dtype} of shape {found.shape}" if hasattr(found, "shape") else type(found).__name__
        raise InputError(
            f"{type(battery).__name__}.reject must return {n} booleans, one a test, not {given}."
        )


@jax.jit
def _probe(stream: Stream) -> tuple[Any, Any]:
    """Levels and wealths, shaped (tests, runs), in runs that range from rejecting nothing to everything."""
    uniforms = np.random.default_rng(0).random((_PROBED_TESTS, 1))

    def step(state: Any, pvalue: Any) -> Any:
        after, level = stream.step(state, pvalue)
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
    state = traced_shapes(stream, "init", lambda own: own.init(), stream)
    level = traced_shapes(stream, "level", lambda own, state: own.level(state), stream, state)
    if getattr(level, "shape", None) != ():
        raise InputError(f"{name}.level must return one number.")
    traced_shapes(stream, "update", lambda own, *step: own.update(*step), stream, state, level, np.float64(1))
    with blaming(f"{name}.update, which must return a state of the shapes and types of init's,"):
        levels = np.asarray(_probe(stream)[0])[:n]
    require_levels(stream, levels.min(1))


def require_levels(stream: Any, levels: np.ndarray, first: int = 1) -> None:
    """Refuses a NaN or negative level among those of the tests from number `first` on."""
    tests = range(first, first + len(levels))
    _require(levels >= LEAST_LEVEL, stream, "level", "test", tests, "be a number of at least 0")
