"""Runs a user's method as the engines will, and turns what goes wrong into a plain error."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.spec import with_array_leaves

_NUMPY_GENERATORS = {"default_rng", "RandomState"}


def once_for_each(check: Callable[..., None]) -> Callable[..., None]:
    """Runs `check(spec, *settings)` in float64, unless it has passed for the same classes and numbers."""
    passed = set()

    @functools.wraps(check)
    def run(spec: Any, *settings: Any) -> None:
        leaves, structure = jax.tree.flatten(spec)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return
        for leaf in leaves:
            if np.asarray(leaf).dtype.kind not in "biuf":
                raise InputError(
                    f"{type(spec).__name__} holds {shorten(repr(leaf))}, which is not a number; "
                    "mark that field with eqx.field(static=True)."
                )
        key = structure, settings, hash(tuple(np.asarray(leaf).tobytes() for leaf in leaves))
        if key not in passed:
            with jax.enable_x64(True), jax.core.eval_context():
                check(with_array_leaves(spec), *settings)
            passed.add(key)

    return run


@contextmanager
def blaming(method: str) -> Iterator[None]:
    """Reports an exception as the fault of `method`. The traceback stays, as the error's cause."""
    try:
        yield
    except InputError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{method} cannot be compiled ({type(error).__name__}); write it with jax.numpy, "
            "with jnp.where in place of if, and with shapes that depend on no value."
        ) from error
    except Exception as error:
        cause = shorten(str(error).partition("\n")[0].rstrip("."), 200)
        raise InputError(f"{method} raised {type(error).__name__}: {cause}.") from error


def _draws_numbers(jaxpr: Jaxpr) -> bool:
    own = any(
        equation.primitive.name in ("random_bits", "threefry2x32", "random_gamma") for equation in jaxpr.eqns
    )
    return own or any(map(_draws_numbers, subjaxprs(jaxpr)))


def traced_shapes(owner: Any, name: str, *arguments: Any) -> Any:
    """The shapes that the method `name` of `owner` returns.

    Compiled code is traced once, so a random number that the method makes itself would be one fixed
    number for all replicates. That is refused.
    """
    method = f"{type(owner).__name__}.{name}"
    with blaming(method):
        # A new function each time, or JAX would return its first trace.
        traces = (
            jax.make_jaxpr(lambda own, *rest: getattr(own, name)(*rest), return_shape=True) for _ in "12"
        )
        (first, shapes), (second, _) = (trace(owner, *arguments) for trace in traces)
    names = getattr(getattr(getattr(type(owner), name), "__code__", None), "co_names", ())
    if (
        _draws_numbers(first.jaxpr)
        or _NUMPY_GENERATORS.intersection(names)
        or not all(map(np.array_equal, _numbers(first), _numbers(second)))
    ):
        raise InputError(
            f"{method} makes its own random numbers, which would be frozen into one draw for all replicates; "
            "take a model's from draws, and keep anything fixed in a field."
        )
    return shapes


def _bytes(value: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


def _numbers(closed: Any) -> Iterator[bytes]:
    """The constants and literals of a traced function."""
    yield from (_bytes(each) for each in getattr(closed, "consts", ()))
    jaxpr = getattr(closed, "jaxpr", closed)
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (_bytes(atom.val) for atom in atoms if hasattr(atom, "val"))
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _numbers(inner)


@functools.partial(jax.jit, static_argnums=1)
def _whole_and_singly(owner: Any, name: str, values: Any, *others: Any) -> tuple[Any, Any]:
    def method(value: Any) -> Any:
        return jax.numpy.broadcast_to(getattr(owner, name)(value, *others), value.shape)

    return method(values), jax.vmap(method)(values)


def element_by_element(owner: Any, name: str, values: np.ndarray, *others: Any) -> np.ndarray:
    """A method at each of `values`. Engines pass it one value or many, and both must give the same."""
    traced_shapes(owner, name, values[0], *others)
    with blaming(f"{type(owner).__name__}.{name}"):
        whole, singly = jax.device_get(_whole_and_singly(owner, name, values, *others))
    if not np.allclose(whole, singly, rtol=1e-9, atol=0, equal_nan=True):
        raise InputError(f"{type(owner).__name__}.{name} must work element by element on an array.")
    return whole
