"""The parameters of a procedure that `tune` moves."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core.errors import InputError, unknown
from jaxfdr.core.spec import Spec
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.function import Function
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.solving.field import leaves_of, replaced
from jaxfdr.search.space import Space

_SHARES = ("q", "alpha", "psi", "omega", "lam", "tau", "shares")
_USUAL = (("psi",), ("shares",), ("q",), ("alpha",), ("t",), ("w0", "omega"))


class _Parameter(NamedTuple):
    """A parameter, its place among the procedure's leaves or a function's path to it, and its first value."""

    name: str
    place: Any
    value: np.ndarray

    def free(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(self.value / (1 - self.value) if self.name in _SHARES else self.value)

    def bounded(self, free: Array) -> Array:
        return (jax.nn.sigmoid(free) if self.name in _SHARES else jnp.exp(free)).reshape(self.value.shape)


def _float_leaves(procedure: Procedure) -> dict[str, _Parameter]:
    if isinstance(procedure, Function):
        settings = (pair for pair in leaves_of(procedure) if isinstance(pair[1], float))
        return {str(path[-1]): _Parameter(str(path[-1]), path, np.asarray(value)) for path, value in settings}
    parameters = [
        _Parameter(getattr(path[-1], "name", ""), place, np.asarray(leaf))
        for place, (path, leaf) in enumerate(jax.tree.leaves_with_path(procedure))
        if jax.tree_util.GetAttrKey("gamma") not in path[-2:-1]  # its table and weights must agree
    ]
    return {each.name: each for each in parameters if each.value.dtype == float}


class Parameters(Space):
    """The tuned numbers as one free vector: shares on the logit scale, and others on the log scale."""

    def __init__(self, procedure: Procedure, names: Sequence[str] | str | None) -> None:
        known = _float_leaves(procedure := require_procedure(procedure))
        usual = next((group for group in _USUAL if set(group) <= set(known)), ())
        self.names = list(dict.fromkeys([names] if isinstance(names, str) else names or usual))
        if not (self.names and known):
            raise InputError(f"Name the parameters to tune; {procedure} has {', '.join(known) or 'none'}.")
        for name in self.names:
            if name not in known:
                raise unknown("parameter", name, known)
        self._procedure = procedure
        self._tuned = [known[name] for name in self.names]
        self.start = np.hstack([each.free() for each in self._tuned])
        if not np.isfinite(self.start).all():
            raise InputError("Each tuned parameter must start strictly inside its range.")

    def starts(self) -> list[list[np.ndarray]]:
        return [[self.start]]

    def traced(self, point: Any) -> Any:
        """The procedure at `point`, unchecked."""
        leaves, structure = jax.tree.flatten(self._procedure)
        for place, value in self._values(point):
            leaves[place] = value
        return jax.tree.unflatten(structure, leaves)

    def _values(self, point: Any) -> list[tuple[Any, Array]]:
        parts = jnp.split(jnp.asarray(point), np.cumsum([each.value.size for each in self._tuned])[:-1])
        return [(each.place, each.bounded(part)) for each, part in zip(self._tuned, parts, strict=True)]

    def member(self, point: Any) -> Any:
        """The procedure at `point`, with six digits so that it prints as it is, and checked."""
        rounded = np.vectorize(lambda value: float(f"{value:.6g}"))
        if isinstance(procedure := self._procedure, Function):
            for path, value in self._values(point):
                procedure = replaced(procedure, path, float(rounded(value)))
            return procedure
        tree = jax.tree.map(
            lambda leaf: rounded(leaf) if isinstance(leaf, jax.Array) else leaf, self.traced(point)
        )
        return _checked(tree)


def _checked(spec: Any) -> Any:
    """Unflattening skips a constructor's checks, and `replace` runs them."""
    parts = {name: _checked(part) for name, part in vars(spec).items() if isinstance(part, Spec)}
    return dataclasses.replace(spec, **parts)
