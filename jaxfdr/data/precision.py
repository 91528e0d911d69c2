"""Float64 work on data of a lower precision, also where the caller's JAX has no float64."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.extend import core
from jax.interpreters import mlir

from jaxfdr.core import checks
from jaxfdr.procedures.adaptive import SMOOTHER_LAMBDAS
from jaxfdr.procedures.base import Procedure


def rounding_of(dtype: Any) -> float:
    """The relative error to allow a number of this type, beyond that of a float64."""
    if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize >= 8:
        return 0.0
    # A float32 may have been through some arithmetic. As much slack in 16 bits would raise a level visibly.
    return float(jnp.finfo(dtype).eps) * (2 if dtype.itemsize == 4 else 0.5)


def traced_rounding(tree: Any) -> float:
    """The largest `rounding_of` among the tracers in `tree`."""
    return max(
        (rounding_of(leaf.dtype) for leaf in jax.tree.leaves(tree) if checks.is_traced(leaf)), default=0.0
    )


def restore_ties(procedure: Procedure, pvalues: Any, rounding: float) -> Any:
    """Puts p-values back on a setting, such as `lam`, that they were rounded off."""
    if not rounding:
        return pvalues
    xp = jnp if checks.is_traced((procedure, pvalues)) else np
    for setting in (*SMOOTHER_LAMBDAS, *jax.tree.leaves(procedure)):
        if eqx.is_array_like(setting) and np.ndim(setting) == 0:
            tied = abs(pvalues - setting) <= rounding * setting
            # As a step of constant size, it keeps the p-value's gradient.
            step = setting - pvalues if xp is np else lax.stop_gradient(setting - pvalues)
            pvalues = pvalues + xp.where(tied, step, 0)
    return pvalues


def with_float64(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Calls `function` in float64 on arguments that hold tracers. Its results have the caller's precision."""
    traced, concrete = eqx.partition(arguments, checks.is_traced)
    precision = jnp.result_type(float)

    def call(traced: Any) -> dict[str, Any]:
        found = function(*eqx.combine(jax.tree.map(_widened, traced), concrete))
        return jax.tree.map(lambda x: x.astype(precision) if eqx.is_inexact_array(x) else x, found)

    return call(traced) if precision == np.float64 else _differentiable(call)(traced)


def _widened(value: Array) -> Array:
    if not eqx.is_inexact_array(value) or value.dtype == np.float64:
        return value
    single = value.astype(jnp.float32)
    # XLA reads a subnormal float32 as 0, so its value is taken from its bits.
    bits = lax.bitcast_convert_type(single, jnp.uint32)
    wide = single.astype(jnp.float64)
    return wide + jnp.where(bits < 1 << 23, bits * np.float64(2.0**-149) - lax.stop_gradient(wide), 0)


# Newer JAX writes some functions, such as erfc, in Python only as it compiles, after `enable_x64` has ended.
# This operation runs a traced program, and has it compiled with float64 on.
_float64_call = core.Primitive("jaxfdr_float64_call")
_float64_call.multiple_results = True
_float64_call.def_effectful_abstract_eval(
    lambda *_, run, results, side_effects: (list(results), set(side_effects))
)


@_float64_call.def_impl
def _run_in_float64(*values: Any, run: Callable[..., Any], **_: Any) -> Any:
    with jax.enable_x64(True):
        return jax.jit(run)(*values)


def _lower_in_float64(context: Any, *values: Any, run: Callable[..., Any], **_: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(run)(context, *values)


mlir.register_lowering(_float64_call, _lower_in_float64)


# `vmap` and `grad` can rewrite traced code after `enable_x64` has ended, and then mix precisions.
# These two wrappers have them trace it afresh, with float64 on.
def _batchable(function: Callable[..., Any]) -> Callable[..., Any]:
    @custom_vmap
    def call(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        found = _float64_call.bind(
            *jax.tree.leaves(arguments),
            run=core.jaxpr_as_fun(program),
            results=tuple(program.out_avals),
            side_effects=frozenset(program.effects),
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), found)

    @call.def_vmap
    def batched(_: int, is_batched: Any, *arguments: Any) -> Any:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        found = _batchable(jax.vmap(function, axes))(*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return call


def _differentiable(function: Callable[[Any], dict[str, Any]]) -> Callable[[Any], dict[str, Any]]:
    call = jax.custom_vjp(lambda inputs: _batchable(function)(inputs))

    def forward(inputs: Any) -> Any:
        inputs = custom_vjp_primal_tree_values(inputs)
        return call(inputs), inputs

    def pull_back(inputs: Any, slopes: dict[str, Array]) -> Any:
        _, pull = eqx.filter_vjp(lambda inputs: {name: function(inputs)[name] for name in slopes}, inputs)
        return pull(slopes)

    def backward(inputs: Any, slopes: dict[str, Any]) -> Any:
        # A result that the caller does not use may have an infinite slope, and 0 times that is NaN.
        used = {name: slope for name, slope in slopes.items() if not isinstance(slope, SymbolicZero | dict)}
        return _batchable(pull_back)(inputs, used)

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call
