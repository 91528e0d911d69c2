"""The base of models and procedures: checked pytrees that print as their constructor call."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, dataclass_transform

import equinox as eqx
import jax
import numpy as np

from jaxfdr import checks

LONGEST_PRINTED = 2000


@jax.tree_util.register_static
class Word(str):
    """Text in a field that may also hold numbers. It selects code, so it is no leaf."""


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

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "check" in field.metadata and not checks.is_traced(value := getattr(self, field.name)):
                name = f"{type(self).__name__}'s {field.name}"
                object.__setattr__(self, field.name, field.metadata["check"](name, value))

    def __repr__(self) -> str:
        arguments = []
        for field in sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True):
            text = _spell(getattr(self, field.name)) if field.repr else None
            if text and not (field.kw_only and text == _spell(field.default)):
                arguments.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"


def _spell(value: Any) -> str:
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
