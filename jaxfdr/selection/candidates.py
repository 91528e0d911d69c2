"""`select`: feeds a selector from a matrix, a DataFrame or a generator."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from jaxfdr.core import checks
from jaxfdr.procedures.base import Stream
from jaxfdr.selection.selector import DEFAULT_PROCEDURE, Selector
from jaxfdr.selection.tables import Columns, Product

Candidates = Iterator[tuple[Hashable, np.ndarray]]


def _feed_table(selector: Selector, table: Any) -> None:
    columns = Columns(table)
    selector.expect_table(columns)
    for start in range(0, len(columns.names), selector.block_size):
        block = columns.block(start, selector.block_size)
        names = columns.names[start : start + len(block)]
        selector.checked(block[0], names[0])
        selector.offer_block(block, names)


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
    if callable(candidates):
        for place, item in enumerate(candidates(selector)):
            name, column = _name_and_column(item, place)
            selector.offer(column, name)
    elif isinstance(candidates, Iterator):
        _feed_ahead(selector, candidates)
    else:
        _feed_table(selector, candidates)
    return selector


def interactions(table: Any, degree: int = 2) -> Callable[[Selector], Candidates]:
    """Candidates for `select`: the table's columns, then products of accepted features, squares included.

    An accepted product is multiplied in turn, up to `degree` factors.
    """
    columns = Columns(table)
    degree = checks.whole("degree", degree, "[1, 10]")

    def generate(selector: Selector) -> Candidates:
        selector.expect_table(columns)
        accepted: list[tuple[int, ...]] = []

        def offer(factors: tuple[int, ...]) -> Candidates:
            before = len(selector.features)
            name = Product(columns.names[place] for place in factors)
            product = np.prod([columns.block(place, 1)[0] for place in factors], axis=0)
            yield name if len(name) > 1 else name[0], product
            if len(selector.features) > before:
                accepted.append(factors)

        for place in range(len(columns.names)):
            yield from offer((place,))
        seen = set()
        for count, newest in enumerate(accepted, 1):  # the list grows as products are accepted
            for other in accepted[:count]:
                factors = tuple(sorted(newest + other))
                if len(factors) <= degree and factors not in seen:
                    seen.add(factors)
                    yield from offer(factors)

    return generate
