"""Refines a computation until it converges, and says how far it may still be off."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

#: What rounding can do to a long sum in float64, relative to its terms.
ROUNDING = 1e-11
#: Every refinement tries at least this many sizes, so they can compile and run side by side.
LEAST_SIZES = 3


class Refined(NamedTuple):
    """Values, a bound on the error of each, the size of their grid, and whether that sufficed."""

    values: np.ndarray
    errors: np.ndarray
    size: int
    met: bool


def refine(
    evaluate: Callable[[int], Any], sizes: Iterable[int], allowed: Callable[[np.ndarray], Any]
) -> Refined:
    """Tries each size in turn until every error is within what `allowed` makes of the values.

    The error is taken from the last two changes, as one change alone can be small by chance.
    """
    history: list[np.ndarray] = []
    for size in sizes:
        values = np.asarray(evaluate(size))
        history.append(values)
        if len(history) < LEAST_SIZES:
            continue
        earlier, latest = np.abs(np.diff(history[-3:], axis=0))
        errors = 2 * latest + earlier / 2 + ROUNDING * np.abs(values)
        # An undefined figure is NaN, which is above no bound.
        refined = Refined(values, errors, size, met=not np.any(errors > allowed(values)))
        if refined.met:
            break
    return refined


def error_note(met: bool) -> str:
    """What a table says of its brackets."""
    return "low and high bracket the numerical error" + ("." if met else ", which is above the tolerance.")
