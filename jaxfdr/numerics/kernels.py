"""Makes a whole computation, loops and all, one CPU kernel.

XLA otherwise compiles each operation alone, and takes about as long over a small one as over a large one. It
then dispatches each at every turn of a loop, which can cost more than the work on a short vector.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from jaxfdr.numerics.runtime import current_device

#: Derivatives must be traced under `kernels_allowed(False)`, as they give a kernel arguments that it may
#: never read. `jit` keeps its traces under the two settings apart.
kernels_allowed = jax.make_user_context(True)

# What XLA writes as plain code. Sorts, scatters, products of two matrices and callbacks need its runtime.
_PLAIN_NAMES = """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp closed_call clz concatenate cond convert_element_type copy cos cosh
    cummax cummin cumprod cumsum custom_jvp_call custom_vjp_call digamma div dynamic_slice
    dynamic_update_slice eq eq_to erf erf_inv erfc exp exp2 expm1 floor gather ge gt integer_pow iota
    is_finite jit le le_to lgamma log log1p logistic lt lt_to matrix_vector max min mul ne neg nextafter not
    optimization_barrier or pad platform_index polynomial population_count pow reduce reduce_and reduce_max
    reduce_min reduce_or reduce_prod reduce_sum rem remat2 reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack while xla_metadata_value xor
"""
_PLAIN = frozenset(_PLAIN_NAMES.split())


def primitives(program: Any, platform: str) -> Iterator[str]:
    """The name of each operation that a jaxpr runs on that platform."""
    for step in program.eqns:
        name = step.primitive.name
        yield "matrix_vector" if name == "dot_general" and step.outvars[0].aval.ndim < 2 else name
        inner = [
            each for each in jax.tree.leaves(step.params) if isinstance(each, core.Jaxpr | core.ClosedJaxpr)
        ]
        if platforms := step.params.get("branches_platforms"):
            pairs = zip(inner, platforms, strict=True)
            inner = [next(branch for branch, names in pairs if names is None or platform in names)]
        for each in inner:
            yield from primitives(each, platform)


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `function` as one kernel if it is on a CPU and all plain code, and otherwise as it stands.

    Except under `tuned_jit` it must take no long sums, as JAX 0.10 hands those to a library. It must
    not be under `vmap`, which can turn plain code into a scatter.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not kernels_allowed.value or current_device().platform != "cpu":
            return function(*arguments)
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        inputs, count = [*program.consts, *jax.tree.leaves(arguments)], len(program.consts)

        def run(values: list[Any]) -> Any:
            outputs = core.jaxpr_as_fun(core.ClosedJaxpr(program.jaxpr, values[:count]))(*values[count:])
            return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

        def reading_all(passed: dict[int, Array]) -> tuple[Any, Array]:
            values = [passed[k] if k in passed else jnp.zeros_like(each) for k, each in enumerate(inputs)]
            return run(values), jnp.stack([jnp.ravel(each)[0] != 0 for each in passed.values()])

        if not _PLAIN.issuperset(primitives(program, "cpu")):
            return run(inputs)
        # XLA aborts the process over an argument that its simplified kernel never reads. The barriers
        # keep it from folding a constant into the kernel, and from dropping the reads as unused.
        hidden = lax.optimization_barrier({k: each for k, each in enumerate(inputs) if jnp.size(each)})
        # XLA gives these attributes to its own very small loops.
        both = set_xla_metadata(jax.jit(reading_all)(hidden), xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(both)[0]

    return call
