"""Makes a whole recursion one kernel, which is the way to compile it quickly.

On a CPU, XLA takes about as long over a small kernel as over a large one, and a recursion has dozens.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.numerics.runtime import as_one_kernel, current_device

#: Derivatives must be traced under `kernels_allowed(False)`, as they give a kernel arguments that it may
#: never read. `jit` keeps its traces under the two settings apart.
kernels_allowed = jax.make_user_context(True)


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`as_one_kernel` on a CPU, for a function that takes every traced array as an argument.

    The function cannot sort or scatter, so it must call no code of a user's. Except under `tuned_jit` it
    cannot take long sums or multiply matrices either, as JAX 0.10 hands those to a library.
    """

    def reading_all(*arguments: Any) -> tuple[Any, Array]:
        firsts = [jnp.ravel(leaf)[0].astype(float) for leaf in jax.tree.leaves(arguments)]
        return function(*arguments), jnp.stack(firsts)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        is_wanted = kernels_allowed.value and current_device().platform == "cpu"
        if not is_wanted or not all(map(jnp.size, jax.tree.leaves(arguments))):
            return function(*arguments)
        # XLA aborts the process over an argument that its simplified kernel never reads. The barriers
        # keep it from folding a constant into the kernel, and from dropping the reads as unused.
        hidden = lax.optimization_barrier(arguments)
        return lax.optimization_barrier(as_one_kernel(reading_all)(*hidden))[0]

    return call


def room_for(length: int, least: int) -> int:
    """A length to pad to. Few are in use, as each compiles."""
    return least * 8 ** max(0, math.ceil(math.log2(length / least) / 3))


def padded(values: Any, length: int) -> np.ndarray:
    """With zeros after the last axis, to this length."""
    longer = np.zeros((*values.shape[:-1], length), values.dtype)
    longer[..., : values.shape[-1]] = values
    return longer
