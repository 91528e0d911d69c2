"""Runs a user's method as the engines will, and turns what goes wrong into a plain error."""

import functools
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.functions import name_of, references, uses_jax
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


def _draws_numbers(jaxpr: Any) -> bool:
    return any(map(_draws, jaxpr.eqns))


def _draws(equation: Any) -> bool:
    inner = (
        getattr(each, "jaxpr", each) for each in jax.tree.leaves(equation.params) if hasattr(each, "eqns")
    )
    return equation.primitive.name in ("random_bits", "threefry2x32", "random_gamma") or any(
        map(_draws_numbers, inner)
    )


def _has_fixed_key(jaxpr: Any) -> bool:
    """Whether it draws random numbers that do not stem from a key among its arguments."""
    fresh = {each for each in jaxpr.invars if _is_key(each.aval)}
    for equation in jaxpr.eqns:
        if any(atom in fresh for atom in equation.invars if not hasattr(atom, "val")):
            fresh.update(equation.outvars)
        elif _draws(equation):
            return True
    return False


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def _trace(function: Callable[..., Any], written: Any, *arguments: Any) -> tuple[Any, bool, bool]:
    """The shapes that `function` returns, and whether the `written` code draws from NumPy or a fixed key.

    Compiled code is traced once, so either would give one fixed number for all replicates.
    """
    kinds = np.random.Generator, np.random.RandomState
    generators = [each for each in references(written) if isinstance(each, kinds)]

    def states() -> bytes:
        return pickle.dumps((generators, np.random.get_state(), random.getstate()))

    before = states()
    # A new function each time, or JAX would return its first trace.
    traces = [jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments) for _ in range(2)]
    (first, shapes), (second, _) = traces
    names = getattr(getattr(written, "__code__", None), "co_names", ())
    varies = before != states() or list(_numbers(first)) != list(_numbers(second))
    return shapes, varies or not _NUMPY_GENERATORS.isdisjoint(names), _has_fixed_key(first.jaxpr)


def _frozen(name: str) -> InputError:
    return InputError(
        f"{name} makes its own random numbers, which would be frozen into one draw for all replicates; take "
        "a model's from draws and a procedure's from its key, and keep anything fixed in a field."
    )


def traced_shapes(owner: Any, name: str, *arguments: Any) -> Any:
    """The shapes that the method `name` of `owner` returns."""
    method = f"{type(owner).__name__}.{name}"
    with blaming(method):
        shapes, *frozen = _trace(
            lambda own, *rest: getattr(own, name)(*rest), getattr(type(owner), name), owner, *arguments
        )
    if any(frozen):
        raise _frozen(method)
    return shapes


def compiled_shapes(call: Callable[..., Any], function: Any, *arguments: Any) -> Any:
    """The shapes that `call` returns, or None if the user's `function` in it must run on the host."""
    if not uses_jax(function):
        return None
    try:
        with jax.enable_x64(True):
            shapes, is_random, has_fixed_key = _trace(call, function, *arguments)
    except Exception:  # on the host it may work, and if not, its error can name a replicate
        return None
    if has_fixed_key:
        raise _frozen(name_of(function))
    return None if is_random else shapes


def _bytes(value: Any) -> bytes:
    return np.asarray(jax.random.key_data(value) if _is_key(value) else value).tobytes()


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
