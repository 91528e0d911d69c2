"""Refines a computation until it settles, and says how far it may still be off."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


class Settled(NamedTuple):
    """Values, a bound on the error of each, and the size of the grid that gave them."""

    values: np.ndarray
    errors: np.ndarray
    size: int


def refine(
    evaluate: Callable[[int], np.ndarray], sizes: Iterable[int], tolerance: float, floor: float = 0.0
) -> Settled:
    """Tries each size in turn until every error is within `tolerance` of its value, or of `floor`.

    The error is taken from the last two changes, as one change alone can be small by chance.
    """
    history: list[np.ndarray] = []
    for size in sizes:
        history.append(values := np.asarray(evaluate(size)))
        if len(history) < 3:
            continue
        earlier, latest = np.abs(np.diff(history[-3:], axis=0))
        settled = Settled(values, 2 * latest + earlier / 2 + 1e-11 * np.abs(values), size)
        if np.all(settled.errors <= tolerance * np.maximum(np.abs(values), floor)):
            break
    return settled
