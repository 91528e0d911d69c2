"""The base of models and procedures: checked pytrees that print as their constructor call."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

import equinox as eqx
import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError

LONGEST_PRINTED = 2000
_EXTENSIBLE = {
    *("SingleStepRule", "StepUpRule", "StepDownRule", "PenalizedRule", "Battery", "Stream", "SpendingRule"),
    *("IIDModel", "Model", "Noise"),
}


@jax.tree_util.register_static
class Keyword(str):
    """Text in a field that may also hold numbers. It selects code, so it is no leaf."""


#: Every class of ours, each as it is defined.
BUILT_INS: list[type] = []


def is_abstract(kind: Any) -> bool:
    """A class of ours is abstract or else final."""
    return inspect.isabstract(kind) or bool(kind.__abstractclassvars__)


def is_built_in(thing: Any) -> bool:
    """Whether a class, or an object's class, is one of jaxfdr's own."""
    return thing.__module__.startswith("jaxfdr.")


def is_wholly_built_in(spec: "Spec") -> bool:
    """The same for a model or procedure with all its parts."""
    parts = (part for part in vars(spec).values() if isinstance(part, Spec))
    return is_built_in(spec) and all(map(is_wholly_built_in, parts))


def checked(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A field that `check(name, value, *arguments)` cleans. `options` go to `eqx.field`."""
    return eqx.field(metadata={"check": lambda name, value: check(name, value, *arguments)}, **options)


def real(interval: str, **options: Any) -> Any:
    """A float field within `interval`."""
    return checked(checks.real, interval, **options)


def whole(interval: str, **options: Any) -> Any:
    """An int field within `interval`."""
    return checked(checks.whole, interval, **options)


def derived() -> Any:
    """A field that `__post_init__` works out from the others. Its name starts with an underscore."""
    return eqx.field(default=None, kw_only=True, repr=False)


@dataclass_transform(field_specifiers=(checked, real, whole, eqx.field))
class Spec(eqx.Module):
    """Numbers are leaves, so that a sweep over them compiles once. Tracers pass unchecked."""

    #: Names that a user's subclass must leave alone, each with what to do instead.
    sealed: ClassVar[dict[str, str]] = {}

    # Equinox makes a pytree of each bound method, which takes longer than most of the methods do.
    __getattribute__ = object.__getattribute__

    def __init_subclass__(cls, **options: Any) -> None:
        """Engines take short cuts that rest on what a class declares, so nothing may override that."""
        super().__init_subclass__(**options)
        ours = [base for base in cls.__mro__[1:] if is_built_in(base)]
        for base in ours:
            if base is not Spec and not is_abstract(base):
                parent = next((each.__name__ for each in ours if each.__name__ in _EXTENSIBLE), "Battery")
                raise InputError(f"{base.__name__} cannot be subclassed; subclass {parent} instead.")
        if is_built_in(cls):
            BUILT_INS.append(cls)
            return
        theirs = (base for base in cls.__mro__ if base not in ours)
        own = {name for base in theirs for name in (*vars(base), *inspect.get_annotations(base))}
        for sealed in (vars(base).get("sealed", {}) for base in ours):
            for name in own.intersection(sealed):
                raise InputError(
                    f"{cls.__name__} defines {name}, which not every engine uses; {sealed[name]}."
                )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "check" in field.metadata and not checks.is_traced(value := getattr(self, field.name)):
                name = f"{type(self).__name__}'s {field.name}"
                object.__setattr__(self, field.name, field.metadata["check"](name, value))

    def _implied_fields(self) -> tuple[str, ...]:
        """Those that the printed call can leave out, though they differ from their defaults."""
        return ()

    def __repr__(self) -> str:
        arguments = []
        for field in sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True):
            is_shown = field.repr and field.name not in self._implied_fields()
            text = spell(getattr(self, field.name)) if is_shown else None
            if text and not (field.kw_only and text == spell(field.default)):
                arguments.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"


def spell(value: Any) -> str:
    if checks.is_traced(value) or not isinstance(value, np.ndarray | np.generic | jax.Array):
        return repr(value)
    if value.size <= LONGEST_PRINTED:
        return repr(value.tolist())
    # The digest keeps two long vectors from sharing a label.
    return f"<{value.size} numbers, sha256 {hashlib.sha256(value.tobytes()).hexdigest()[:12]}>"


def with_array_leaves(tree: Any) -> Any:
    """Numbers and vectors as 64-bit arrays, so that every float meets the same compiled code."""

    def widen(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        if array.ndim > 1:
            return array
        return array.astype({"f": np.float64, "i": np.int64}.get(array.dtype.kind, array.dtype), copy=False)

    return jax.tree.map(widen, tree)
