"""A digest of what the user's classes and JAX functions compute, whatever they read to do so.

Each method that an engine may call is traced, and the trace holds every constant that the method takes
from an import, a file or the environment. Unlike a replayed chunk it covers the rarest branch, serves every
task, and is the same on any device.
"""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core.spec import Spec, is_built_in
from jaxfdr.numerics.draws import ROW_MULTIPLE, Draws
from jaxfdr.procedures.array_scores import ArrayScores
from jaxfdr.procedures.base import Stream, Tests
from jaxfdr.study.functions import Use, functions_in

_ONLY_FOR_DATA = {"adjusted", "report", "without"}  # no study calls these
_LANES = 8


def has_users_class(value: Any) -> bool:
    """Whether a cell's arguments hold an instance of a user's class, at any depth."""
    if isinstance(value, Spec):
        return not is_built_in(value) or has_users_class(_fields(value))
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(map(has_users_class, parts))


class Fingerprint(NamedTuple):
    """`digest` covers all but the functions that run on the host, which have no trace."""

    digest: str
    hosted: list[Use]


def fingerprint(arguments: dict[str, Any], traces: dict[Any, str] | None = None) -> Fingerprint | None:
    """The digest of a cell's arguments, or None if a trace cannot show all that they do.

    Cells that differ only in their numbers can share their `traces`.
    """
    try:
        n = int(arguments["model"].n if "model" in arguments else arguments["n"])
        digester = _Digester(n, {} if traces is None else traces)
        uses = [Use(role, function, n) for role, function in functions_in(arguments)]
        traced = [digester.function(use) for use in uses]
        hosted = [use for use, trace in zip(uses, traced, strict=True) if not trace]
        return Fingerprint(digester.digest([arguments, traced] if uses else arguments), hosted)
    except Exception:  # a fault in the user's code is for the task to report
        return None


def _stable_repr(value: Any) -> str:
    """Without the addresses that functions and plain objects print."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _fields(spec: Spec) -> dict[str, Any]:
    """Without those that jaxfdr derives from the rest, whose last digits may vary with the cores."""
    fields = [field for field in dataclasses.fields(spec) if field.repr or not is_built_in(spec)]
    return {field.name: getattr(spec, field.name) for field in fields}


def _overrides(kind: type) -> dict[str, Any]:
    """The attributes that the engines know and the user has replaced, each as jaxfdr declares it."""
    declared: dict[str, Any] = {"n": None}
    for base in filter(is_built_in, reversed(kind.__mro__)):
        declared |= {name: getattr(base, name, None) for name in vars(base)}
    replaced = {name for base in kind.__mro__ if not is_built_in(base) for name in vars(base)}
    names = (replaced & set(declared)) - _ONLY_FOR_DATA
    return {name: declared[name] for name in sorted(names) if not name.startswith("_")}


def _stand_ins(spec: Any, parameters: list[str], n: int, unknown: Array) -> list[Any]:
    """A method's arguments, by the names of its parameters. They all stem from the tracer `unknown`."""

    def full(*shape: int, dtype: Any = float) -> Array:
        return jnp.full(shape, unknown).astype(dtype)

    def draws() -> Draws:
        return Draws(full(2, dtype="uint32"), full(_LANES, dtype="uint32"), full(dtype=int), ROW_MULTIPLE)

    def state() -> Any:
        if isinstance(spec, Stream):
            return spec.init()
        return spec.init(draws()) if hasattr(spec, "draw") else spec.first_state(draws())

    makers: dict[str, Any] = {
        "draws": draws,
        "state": state,
        "noise": lambda: full(ROW_MULTIPLE if "draws" in parameters else n, _LANES),
        "statistics": lambda: full(ROW_MULTIPLE, _LANES),
        "tests": lambda: Tests(full(n), full(n)),
        "scores": lambda: ArrayScores(full(n), spec.sides, of_pvalues=False),
        **dict.fromkeys(("n", "level", "pvalue"), full),
        **dict.fromkeys(("k", "z", "wealth", "heights", "counts"), lambda: full(_LANES)),
    }
    return [makers[name]() for name in parameters]


def _is_opaque(equation: Any) -> bool:
    if equation.primitive.name not in ("pure_callback", "io_callback", "buffer_callback", "ffi_call"):
        return False
    function = getattr(equation.params.get("callback"), "callback_func", None)
    return not getattr(function, "__module__", "").startswith("equinox.")  # `error_if` only raises


@dataclasses.dataclass
class _Digester:
    n: int
    traces: dict[Any, str]
    seen: set[str] = dataclasses.field(default_factory=set)

    def digest(self, value: Any) -> str:
        return hashlib.sha256(repr(list(self._parts(value))).encode()).hexdigest()

    def function(self, use: Use) -> str:
        """Empty if it has no trace."""
        trace = use.trace()
        return "" if trace is None else self.digest(trace)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Spec):
            yield (instance := self.digest([type(value).__qualname__, _fields(value)]))
            if not is_built_in(value) and instance not in self.seen:
                self.seen.add(instance)  # a method may return its own instance
                yield from (self._attribute(value, *each) for each in _overrides(type(value)).items())
        elif isinstance(value, dict | list | tuple):
            yield from map(self.digest, value.items() if isinstance(value, dict) else value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.digest, value))
        elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            yield self.digest(jax.random.key_data(value))
        elif hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            content = _stable_repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            yield str(array.dtype), array.shape, hashlib.sha256(content).hexdigest()
        elif hasattr(value, "eqns"):
            yield self.digest(getattr(value, "consts", []))
            yield from self._equations(getattr(value, "jaxpr", value))
        else:
            yield _stable_repr(value)

    def _attribute(self, spec: Spec, name: str, declared: Any) -> str:
        if not callable(declared):
            return self.digest(getattr(spec, name))
        parameters = list(inspect.signature(declared).parameters)[1:]
        if parameters in ([], ["n"]):  # its one value says it all
            return self.digest(getattr(spec, name)(*[np.int64(self.n)] * len(parameters)))

        def call(spec: Spec, unknown: Array) -> Any:
            return getattr(spec, name)(*_stand_ins(spec, parameters, self.n, unknown))

        leaves, structure = jax.tree.flatten(spec)
        form = name, self.n, structure, *map(jax.typeof, leaves)
        if form not in self.traces:
            self.traces[form] = self.digest(jax.make_jaxpr(call)(spec, 0.5))
        return self.traces[form]

    def _equations(self, jaxpr: Any) -> Iterator[Any]:
        """A trace in full. As JAX prints it, it leaves out arrays and depends on JAX's caches."""
        numbers: dict[Any, int] = {}

        def named(atoms: Any) -> list[Any]:
            return [
                self.digest(atom.val) if hasattr(atom, "val") else numbers.setdefault(atom, len(numbers))
                for atom in atoms
            ]

        yield named([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            if _is_opaque(equation):
                raise NotImplementedError("What this does is decided outside the trace.")
            atoms = named([*equation.invars, *equation.outvars])
            yield equation.primitive.name, atoms, self.digest(equation.params)
        yield named(jaxpr.outvars)
