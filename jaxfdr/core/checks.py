"""Checks that turn an argument into a clean value, or raise an error that names it."""

import numbers
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import numpy as np

from jaxfdr.core.errors import InputError, brief, unknown

T = TypeVar("T")


def is_traced(value: Any) -> bool:
    """Whether `value` holds a tracer, whose number cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _inside(value: Any, interval: str) -> Any:
    low, high = map(float, interval[1:-1].split(","))
    above = value >= low if interval[0] == "[" else value > low
    below = value <= high if interval[-1] == "]" else value < high
    return above & below


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number, not {brief(value)}.")
    return value


def real(name: str, value: Any, interval: str) -> float:
    """A float within `interval`, which is written as in mathematics: "(0, 1]"."""
    value = _scalar(name, value)
    if not _inside(value, interval):
        raise InputError(f"{name} must be in {interval}, not {brief(value)}.")
    return float(value)


def whole(name: str, value: Any, interval: str) -> int:
    """An int within `interval`; 1e6 counts as one."""
    value = _scalar(name, value)
    if not _inside(value, interval) or value != int(value):
        raise InputError(f"{name} must be a whole number in {interval}, not {brief(value)}.")
    return int(value)


def flat_array(value: Any) -> np.ndarray | None:
    """`value` as an array with one axis, or None if it has another shape or is ragged."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.ndim == 1 else None


def vector(name: str, value: Any, interval: str, *, empty: bool = False) -> np.ndarray:
    """A read-only float64 copy of a flat list of numbers, each within `interval`."""
    array = flat_array(value)
    if array is None or array.dtype.kind not in "iuf" or not (array.size or empty):
        raise InputError(f"{name} must be a flat list of one or more numbers, not {brief(value)}.")
    array = array.astype(np.float64)
    outside = np.flatnonzero(~_inside(array, interval))
    if outside.size:
        raise InputError(f"{name}[{outside[0]}] must be in {interval}, not {array[outside[0]]}.")
    array.flags.writeable = False
    return array


def matrix(name: str, value: Any, interval: str) -> np.ndarray:
    """`vector` for a table of numbers. A flat list counts as one column."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} must have rows of equal length.") from None
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must be a list of rows of numbers, not {brief(value)}.")
    return vector(name, array.ravel(), interval).reshape(len(array), -1)


def flag(name: str, value: Any) -> bool:
    """A Python or NumPy boolean. 0 and 1 do not count."""
    return bool(instance(name, value, (bool, np.bool_), "True or False"))


def optional(name: str, value: Any, check: Callable[..., Any], *arguments: Any) -> Any:
    """None, or what `check` accepts."""
    return None if value is None else check(name, value, *arguments)


def instance(name: str, value: Any, kind: Any, example: str) -> Any:
    """An instance of `kind`; `example` shows the user one."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {example}, not {brief(value)}.")
    return value


def choice(name: str, value: T, options: Collection[T]) -> T:
    """One of a few options."""
    if not isinstance(value, str | int) or value not in options:
        raise unknown(name, value, map(str, options))
    return value


def replicates(value: Any) -> int:
    """A number of replicates. A standard error needs two."""
    return whole("replicates", value, "[2, 1e13]")


def seed(value: Any) -> int:
    """A seed, which fits the 128 bits of NumPy's `SeedSequence`."""
    return whole("seed", value, "[0, 1e38]")


def tolerance(value: Any) -> float:
    """A relative tolerance."""
    return real("tolerance", value, "[1e-9, 0.1]")
