"""Finds what varies between models, from their fields."""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr.core.functions import name_of
from jaxfdr.core.results import Row
from jaxfdr.core.spec import Spec

_MOST_SPELT_NUMBERS = 8


def varying(models: Sequence[Any]) -> dict[str, list[Any]]:
    """Each field that varies, at any depth, with its value in every model. Models of two classes have none.

    A field goes by its own name, or by its path where a `Row` or another such field has that name.
    """
    found = {path: values for path, values in _differences(models, ("model",)) if len(path) > 1}
    names = [*Row._fields, *(path[-1] for path in found)]
    return {
        path[-1] if names.count(path[-1]) == 1 else ".".join(path[len(path) > 2 :]): values
        for path, values in found.items()
    }


def _differences(values: Sequence[Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    parts = [_parts(value) for value in values]
    if parts[0] and len({(type(value), *each) for value, each in zip(values, parts, strict=True)}) == 1:
        for name in parts[0]:
            yield from _differences([each[name] for each in parts], (*path, name))
        return
    shown = list(map(_shown, values))
    if len(set(map(repr, shown))) > 1:
        yield path, shown


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    fields = dataclasses.fields(value) if isinstance(value, Spec) else ()
    return {field.name: getattr(value, field.name) for field in fields if field.repr}


def _shown(value: Any) -> Any:
    """A number as itself, and all else as text."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.size > 1:
            return np.array2string(
                np.asarray(value), sys.maxsize, separator=", ", threshold=_MOST_SPELT_NUMBERS
            )
        value = value.item() if value.size else []
    if isinstance(value, int | float):
        return value
    return name_of(value) if callable(value) and not isinstance(value, Spec) else str(value)
