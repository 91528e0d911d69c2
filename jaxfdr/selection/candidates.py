"""`select`: feeds a selector from a matrix, a DataFrame or a generator."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError, brief
from jaxfdr.procedures.base import Stream
from jaxfdr.selection.selector import DEFAULT_PROCEDURE, Product, Selector, as_numbers


def _named_columns(table: Any) -> tuple[Sequence[Hashable], Callable[[slice], np.ndarray]]:
    """A table's names, and a function for a run of its columns, one in each row. Nothing is copied whole."""
    if hasattr(table, "columns"):
        if not table.columns.is_unique:
            raise InputError(
                f"Several columns are called {brief(table.columns[table.columns.duplicated()][0])}."
            )
        for name, kind in table.dtypes.items():
            if kind.kind not in "biuf":
                raise InputError(f"Column {brief(name)} holds {kind}, not numbers; encode it first.")
        return list(table.columns), lambda run: as_numbers(table.iloc[:, run], "The candidates").T
    matrix = table if isinstance(table, np.ndarray) else as_numbers(table, "The candidates")
    if matrix.ndim != 2:
        raise InputError(
            "The candidates must be a matrix with a column for each, a DataFrame or a generator."
        )
    return range(matrix.shape[1]), lambda run: as_numbers(matrix[:, run], "The candidates").T


def _feed_table(selector: Selector, table: Any) -> None:
    names, columns = _named_columns(table)
    for start in range(0, len(names), selector.block_size):
        block = columns(run := slice(start, start + selector.block_size))
        selector.checked(block[0], names[start])
        selector.offer_block(block, names[run])


def _name_and_column(item: Any, place: int) -> tuple[Hashable, Any]:
    return item if isinstance(item, tuple) and len(item) == 2 else (place, item)


def _feed_ahead(selector: Selector, items: Iterator[Any]) -> None:
    """Gathers a block at a time. Each column is copied at once, as a generator may reuse its array."""
    block = np.empty((selector.block_size, len(selector.fitted)))
    names: list[Hashable] = []
    for place, item in enumerate(items):
        name, column = _name_and_column(item, place)
        block[len(names)] = selector.checked(column, name)
        names.append(name)
        if len(names) == len(block):
            selector.offer_block(block, names)
            names = []
    selector.offer_block(block[: len(names)], names)


def select(candidates: Any, y: Any, procedure: Stream = DEFAULT_PROCEDURE, **options: Any) -> Selector:
    """Offers every candidate to a new `Selector`, and returns it. `options` are the selector's.

    `candidates` is a matrix, a DataFrame, or an iterator of columns or (name, column) pairs. It can also
    be a function that takes the selector and yields them: each is then decided before the next is asked for.
    """
    selector = Selector(y, procedure, **options)
    if hasattr(y, "iloc") and hasattr(candidates, "iloc") and not candidates.index.equals(y.index):
        raise InputError("The candidates and y have different indexes; align them first.")
    if callable(candidates):
        for place, item in enumerate(candidates(selector)):
            selector.offer(*_name_and_column(item, place)[::-1])
    elif isinstance(candidates, Iterator):
        _feed_ahead(selector, candidates)
    else:
        _feed_table(selector, candidates)
    return selector


def interactions(table: Any, degree: int = 2) -> Callable[[Selector], Iterator[tuple[Hashable, np.ndarray]]]:
    """Candidates for `select`: the table's columns, then products of accepted features, squares included.

    An accepted product is multiplied in turn, up to `degree` factors.
    """
    (names, columns), degree = _named_columns(table), checks.whole("degree", degree, "[1, 10]")

    def generate(selector: Selector) -> Iterator[tuple[Hashable, np.ndarray]]:
        accepted: list[tuple[int, ...]] = []

        def offered(factors: tuple[int, ...]) -> Iterator[tuple[Hashable, np.ndarray]]:
            before, name = len(selector.features), Product(names[each] for each in factors)
            yield (
                name if len(name) > 1 else name[0],
                np.prod([columns(slice(k, k + 1))[0] for k in factors], axis=0),
            )
            accepted.extend([factors] * (len(selector.features) > before))

        for place in range(len(names)):
            yield from offered((place,))
        seen = set()
        for count, newest in enumerate(accepted, 1):  # the list grows as products are accepted
            for other in accepted[:count]:
                if len(factors := tuple(sorted(newest + other))) <= degree and factors not in seen:
                    seen.add(factors)
                    yield from offered(factors)

    return generate
