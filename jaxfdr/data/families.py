"""Splits the tests into families that are each adjusted alone, and puts their results together."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError, brief
from jaxfdr.data.cells import numbers_in
from jaxfdr.data.source import Source, array_of


def with_axes_last(array: Any, axis: Any) -> Any:
    """An array with a row for each family, which lies along `axis`, or along several, or along all."""
    try:
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(array.ndim) if axis is None else axis, array.ndim
        )
    except (TypeError, ValueError):
        raise InputError(f"axis cannot be {brief(axis)} for tests of shape {array.shape}.") from None
    others = [each for each in range(array.ndim) if each not in axes]
    sizes = (int(np.prod([array.shape[each] for each in group])) for group in (others, axes))
    return array.transpose(*others, *sorted(axes)).reshape(*sizes)


def groups(source: Source, by: Any) -> list[np.ndarray]:
    """The places of each group's tests. `by` is a label for each test, or one or more names of columns."""
    import pandas as pd

    if isinstance(by, str | int) or _are_names(by, source):
        places = [source.place(name) for name in ([by] if isinstance(by, str | int) else by)]
        columns = list(map(source.columns.labels, places))
    else:
        columns = [_for_each_test(by, source, "by")]
    codes, has_group = np.zeros(len(source.values), np.int64), np.ones(len(source.values), bool)
    for labels in columns:
        found, distinct = pd.factorize(labels)
        unlabelled = (found < 0) & ~np.isnan(source.values)
        if unlabelled.any():
            raise InputError(f"{source.row_name(int(unlabelled.argmax()))} has a test but no group.")
        codes = pd.factorize(codes * (len(distinct) + 1) + found + 1)[0]
        has_group &= found >= 0
    families = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [places for places in families if has_group[places[:1]].any()]


def _are_names(keys: Any, source: Source) -> bool:
    """A list as long as a DataFrame holds labels, unless it names distinct columns."""
    if source.names is None or not isinstance(keys, list | tuple):
        return False
    named = {key for key in keys if isinstance(key, Hashable) and key in source.names}
    return len(named) == len(keys) or len(keys) != len(source.values)


def _for_each_test(values: Any, source: Source, name: str) -> np.ndarray:
    index = getattr(getattr(source.columns, "frame", None), "index", None)
    if index is not None and hasattr(values, "iloc") and not values.index.equals(index):
        raise InputError(f"{name} has another index than the tests; give it in their order, as an array.")
    array = array_of(values, f"{name} must be a column's name or an array")
    if array.dtype.kind == "U":  # NumPy would have turned a NaN among text into "nan"
        array = np.array(values, object)
    if array.shape != source.shape:
        raise InputError(f"{name} has shape {array.shape}, but the tests have shape {source.shape}.")
    return array.reshape(-1)


def weights_of(source: Source, weights: Any) -> np.ndarray:
    """A weight for each test, from a column or an array."""
    if isinstance(weights, str | int):
        place = source.place(weights)
        found = source.columns.numbers(place, can_be_large=True)
    else:
        found = numbers_in(_for_each_test(weights, source, "weights"), source.row_name, can_be_large=True)
    bad = ~((found >= 0) & (found <= 1e100)) & ~np.isnan(source.values)
    if bad.any():
        first = int(bad.argmax())
        raise InputError(
            f"{source.row_name(first)} has the weight {found[first]}, which is not from 0 to 1e100."
        )
    return found


def in_families(
    results: Callable[[np.ndarray], Mapping[str, Any]], families: Iterable[np.ndarray], size: int
) -> dict[str, np.ndarray]:
    """Each family's `results` at its places. A number, such as pi0, is repeated for each of its tests."""
    found: dict[str, np.ndarray] = {}
    for places in families:
        for name, value in results(places).items():
            if name not in found:
                found[name] = np.full(size, False if np.asarray(value).dtype == bool else np.nan)
            found[name][places] = value
    return found
