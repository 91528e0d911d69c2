"""`apply`: a procedure's decisions on the user's own tests."""

import functools
import itertools
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.data.columns import Scale
from jaxfdr.data.compute import concrete_results, traced_results
from jaxfdr.data.families import groups, in_families, weights_of, with_axes_last
from jaxfdr.data.files import DataFile
from jaxfdr.data.ranked import BY_RANK
from jaxfdr.data.results import Decisions
from jaxfdr.data.source import Source, read_source
from jaxfdr.data.weighting import require_weighable
from jaxfdr.numerics.draws import key_for
from jaxfdr.numerics.runtime import sequential_float64
from jaxfdr.procedures.adaptive import Storey
from jaxfdr.procedures.base import Form, Procedure
from jaxfdr.procedures.vetting import require_procedure

_SCALES = (None, Scale.Z, Scale.NEG_LOG10, Scale.E)


def apply(
    procedure: Any,
    pvalues: Any = None,
    *,
    z: Any = None,
    neg_log10: Any = None,
    evalues: Any = None,
    column: Any = None,
    sigma: float = 1.0,
    n: int | None = None,
    by: Any = None,
    axis: Any = ...,
    weights: Any = None,
    encoding: str | None = None,
    sheet: str | None = None,
    seed: int = 0,
) -> Decisions:
    """Runs `procedure` on p-values, z-scores with standard deviation `sigma`, -log10 p or e-values.

    Each can be an array, a pandas Series or DataFrame, or the path of a file. A table given as `pvalues`
    is read on the scale that its column's name says, such as z or LOG10P. Works under `jit` and `vmap`.

    `n` is the number of tests, if only the top hits are given. The groups of `by`, or an array's slices
    along `axis`, are each adjusted alone. `by` and `weights` are columns' names, or arrays like the tests.
    Only a randomised procedure uses `seed`.
    """
    given = [
        each for each in zip((pvalues, z, neg_log10, evalues), _SCALES, strict=True) if each[0] is not None
    ]
    if len(given) != 1:
        raise InputError("Give either p-values or z-scores, or else one of neg_log10 and evalues.")
    ((data, scale),) = given
    if isinstance(data, str | os.PathLike):
        data = DataFile(Path(data), encoding, sheet)
    elif encoding is not None or sheet is not None:
        raise InputError("The encoding and sheet options need a file.")
    procedure, seed = require_procedure(procedure), checks.seed(seed)
    is_traced = checks.is_traced(
        (procedure, sigma, data if isinstance(data, jax.Array | list | tuple) else None)
    )
    if is_traced and checks.is_traced(data):
        source = Source(jnp.ravel(array := jnp.asarray(data)), 0.0, scale or Scale.P, shape=array.shape)
    else:
        source = read_source(data, scale, column, lambda: procedure.for_evalues() is not None)
    if not (is_traced and checks.is_traced(sigma)):
        sigma = checks.real("sigma", sigma, "(0, inf)")
    if not source.is_z and (not isinstance(sigma, float) or sigma != 1):
        raise InputError(f"sigma applies to z-scores, not to {source.scale.value}.")
    # Any rule on p-values can take e-values too, as min(1, 1/e) is a p-value.
    rule = (source.scale is Scale.E and procedure.for_evalues()) or procedure
    if by is not None and getattr(rule, "counts_rows", False):
        raise InputError(
            f"{type(rule).__name__}'s list for lag or finish follows the tests of one stream, so it cannot "
            "go with by; apply it to each group with that group's own list."
        )
    families = _families(source, by, axis)
    if is_traced:
        if not (n is None and by is None and weights is None):
            raise InputError("n, by and weights cannot be used under jit, vmap or grad.")
        found = _traced(rule, source, families, sigma, seed)
        return _decisions(found, source.shape, type(procedure).__name__, None)
    if n is not None:
        n = _total(rule, n, weights)
    with sequential_float64() if rule.form in Form.SEQUENTIAL else jax.enable_x64(True):
        found = _concrete(rule, source, families, sigma, seed, n, weights)
    family_count = None if families is None else len(families)
    return _decisions(found, source.shape, repr(procedure), source, family_count, n, procedure.sides)


def _families(source: Source, by: Any, axis: Any) -> Any:
    """The places of the tests of each family, or None if all are one."""
    if by is not None:
        if axis is not ...:
            raise InputError("Give by or axis, not both.")
        return groups(source, by)
    if axis is ...:
        if len(source.shape) != 1:
            raise InputError(
                f"The tests have shape {source.shape}; give axis=None to adjust them all together, "
                "or the axis along which to adjust, such as axis=0 for each column alone."
            )
        return None
    if source.names is not None and axis not in (None, 0, -1):
        raise InputError("A table has one column of tests; for axis, give an array such as frame.to_numpy().")
    places = with_axes_last(np.arange(len(source.values)).reshape(source.shape), axis)
    return None if len(places) == 1 else places


def _total(rule: Procedure, n: Any, weights: Any) -> int:
    if rule.form not in BY_RANK:
        raise InputError(f"{rule} needs every p-value, so it cannot take n; use a rule such as BH or Holm.")
    if weights is not None:
        raise InputError("Weights are scaled by their mean over every test, so they cannot go with n.")
    return checks.whole("n", n, "[0, 1e15]")


def _concrete(
    rule: Procedure, source: Source, families: Any, sigma: float, seed: int, n: int | None, weights: Any
) -> dict[str, Any]:
    values = source.values / sigma if source.is_z else source.values
    if weights is not None:
        require_weighable(require_procedure(rule, len(values)), len(values))
        weights = weights_of(source, weights)
        if source.evalues is not None:
            # A weight multiplies the e-value. Were 1/e held at 1, a large weight would reject even e = 0.
            with np.errstate(divide="ignore", over="ignore"):
                values = 1 / np.abs(source.evalues)

    def results(places: Any, vetted: Procedure, seed: int) -> dict[str, Any]:
        own = None if weights is None else weights[places]
        return concrete_results(vetted, values[places], source.is_z, source.rounding, seed, n, own)

    if families is None:
        found = results(slice(None), require_procedure(rule, n or len(values)), seed)
    else:
        vetted = functools.cache(lambda size: require_procedure(rule, n or size))
        seeds = itertools.count(seed)
        each = families if len(families) else [np.arange(0)]  # which still gives every column
        found = in_families(
            lambda places: results(places, vetted(len(places)), next(seeds)), each, len(values)
        )
    return _with_estimates(rule, found, sigma) if source.is_z else found | {"pvalues": source.values}


def _traced(rule: Procedure, source: Source, families: Any, sigma: Any, seed: int) -> dict[str, Any]:
    rule = require_procedure(rule, len(source.values) if families is None else families.shape[1])
    # Concrete tests are p-values already.
    scale = source.scale if source.is_z or checks.is_traced(source.values) else Scale.P

    def results(values: Any, key: Any) -> dict[str, Any]:
        return traced_results(rule, values, scale, sigma, source.rounding, key)

    if families is None:
        return _with_estimates(rule, results(source.values, key_for(seed, 0)), sigma)
    if not checks.is_traced(source.values):
        raise InputError("With a traced procedure, axis needs traced tests; make them an argument too.")
    back = np.argsort(families.ravel())
    keys = jnp.asarray(np.array([key_for(seed + k, 0) for k in range(len(families))], "u4")).reshape(-1, 2)
    found = {
        name: jnp.broadcast_to(value.reshape(len(families), -1), families.shape).ravel()[back]
        for name, value in jax.vmap(results)(source.values[families], keys).items()
    }
    return _with_estimates(rule, found, sigma)


def _with_estimates(rule: Procedure, found: dict[str, Any], sigma: Any) -> dict[str, Any]:
    """Puts the estimated means, in the data's units, in the place of the z-scores."""
    z = found.pop("z", None)
    if z is None:
        return found
    if "estimates" not in found:
        xp = found["rejected"].__array_namespace__()
        found["estimates"] = xp.where(found["rejected"] | xp.isnan(z), z - xp.asarray(rule.shrinkage(z)), 0)
    return found | {"estimates": sigma * found["estimates"]}


def _decisions(found: dict[str, Any], shape: tuple[int, ...], *about: Any) -> Decisions:
    if len(shape) != 1:
        found = {name: value.reshape(shape) if np.ndim(value) else value for name, value in found.items()}
    names = ("rejected", "pvalues", "adjusted", "levels", "estimates")
    fields: list[Any] = [*(found.pop(name, None) for name in names), found, *about]
    return Decisions(*fields)


def pi0(pvalues: Any, lam: float | str = 0.5) -> float:
    """Storey's estimate of the share of nulls, at a fixed `lam` or by the "smoother", as in R's qvalue."""
    share = apply(Storey(lam=lam, safe=False), pvalues).details["pi0"]
    return 1.0 if np.isnan(share) else share


def qvalues(pvalues: Any, lam: float | str = "smoother") -> np.ndarray:
    """Storey's q-values, as in R's qvalue: the least estimated FDR at which each test is rejected.

    `lam` says how the share of nulls is estimated, as in `pi0`.
    """
    return apply(Storey(lam=lam, safe=False), pvalues).adjusted
