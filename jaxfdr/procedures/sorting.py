"""Lets a battery's sort be done once, outside it, by the fastest way on the device."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, primitives

from jaxfdr.core.spec import with_array_leaves
from jaxfdr.procedures.base import Tests


def _split(found: Any) -> tuple[Array, Array | None]:
    return found if isinstance(found, tuple) else (found, None)


def _is_plain_sort(equation: Any, pvalues: Any) -> bool:
    """Whether this is `jnp.sort(tests.pvalues)`."""
    inner = getattr(equation.params.get("jaxpr"), "eqns", ())
    return list(equation.invars) == [pvalues] and [each.primitive.name for each in inner] == ["sort"]


def _presorted(battery: Any, tests: Tests) -> tuple[ClosedJaxpr, Any]:
    """The trace of `reject`, in which each sort of the p-values reads `tests.ascending` instead."""
    closed, shapes = jax.make_jaxpr(lambda each: _split(battery.reject(each)), return_shape=True)(tests)
    pvalues, *_, ascending = closed.jaxpr.invars
    equations = [
        each.replace(primitive=primitives.copy_p, invars=[ascending], params={})
        if _is_plain_sort(each, pvalues)
        else each
        for each in closed.jaxpr.eqns
    ]
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=equations)), shapes


def decisions_of(battery: Any, tests: Tests) -> tuple[Array, Array | None]:
    """What a battery rejects, and its own estimates if it gives any."""
    if tests.ascending is None:
        return _split(battery.reject(tests))
    closed, shapes = _presorted(battery, tests)
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(closed)(*jax.tree.leaves(tests)))


def sorts(battery: Any, n: int) -> bool:
    """Whether a battery needs its n p-values in order."""
    leaves, structure = jax.tree.flatten(with_array_leaves(battery))
    return _sorts(structure, tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves), n)


@functools.lru_cache(maxsize=256)
def _sorts(structure: Any, leaves: tuple[Any, ...], n: int) -> bool:
    found = []

    def trace(battery: Any, tests: Tests) -> None:
        jaxpr = _presorted(battery, dataclasses.replace(tests, ascending=jnp.zeros(n)))[0].jaxpr
        found.append(any(atom is jaxpr.invars[-1] for each in jaxpr.eqns for atom in each.invars))

    with jax.enable_x64(True):
        jax.eval_shape(trace, jax.tree.unflatten(structure, leaves), Tests.shaped(n))
    return found[0]
