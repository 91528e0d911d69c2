"""Shrinks a model that breaks a claim to the simplest one that still clearly does."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxfdr.search.dependence.arrangement import Arrangement
from jaxfdr.search.dependence.objective import RacedObjective
from jaxfdr.search.objective import CAREFUL, ROUGH

_ROUNDS = 12
_KEPT_SHARE = 0.7  # of the excess over the claim; less will do if what is left is plain to see
_PLAIN_ERRORS, _PLAIN_SHARE = 10, 0.2


def _complexity(point: Arrangement) -> tuple[float, ...]:
    """Fewer factors count most, then fewer groups, fewer digits and fewer signals."""
    numbers = np.concatenate([np.sort(point.sizes)[:-1], point.means, point.loadings.ravel()])
    digits = sum(len(np.format_float_scientific(abs(each), trim="-").partition("e")[0]) for each in numbers)
    signals = point.sizes[point.means != 0].sum()
    return (
        point.factors,
        len(point.sizes),
        len(np.unique(point.loadings)),
        digits,
        signals,
        -point.means.min(initial=0),
    )


def _simpler(point: Arrangement) -> Iterator[Arrangement]:
    groups = range(len(point.sizes))
    # The largest null group takes what the others give up, or else the largest of all.
    largest = int(np.lexsort([point.sizes, point.means == 0])[-1])
    yield from (point._replace(loadings=point.loadings[:, :kept]) for kept in range(point.factors))
    yield from (point.changed(slice(None), loadings=point.loadings[group]) for group in groups)
    yield from (point.resized(group, 0, payer) for group, payer in itertools.permutations(groups, 2))
    for digits in (0, 1, 2):
        yield point._replace(means=point.means.round(digits))
        yield point._replace(loadings=point.loadings.round(digits))
    for group, size in enumerate(point.sizes):
        yield point.changed(group, means=0)
        yield point.changed(group, means=abs(point.means[group]))
        if group != largest:
            for fewer in (1, float(f"{size // 2:.0e}"), float(f"{size:.0e}")):
                yield point.resized(group, fewer, largest)


def simplified(objective: RacedObjective, point: Arrangement, claim: float) -> Arrangement:
    """The point itself, unless it is clearly above the claim."""
    value, stderr = objective.figure(point, CAREFUL)
    if value - _PLAIN_ERRORS / 2 * stderr < claim * (1 + 1e-6):
        return point
    plain = max(_PLAIN_ERRORS * stderr, _PLAIN_SHARE * claim)
    needed = claim + min(_KEPT_SHARE * (value - claim), plain)

    def still_breaks(other: Arrangement) -> bool:
        rough = objective.figure(other, ROUGH, heats=1)
        return rough.value + 3 * rough.stderr >= needed and objective.figure(other, CAREFUL).value >= needed

    for _ in range(_ROUNDS):
        others = sorted(map(objective.space.projected, _simpler(point)), key=_complexity)
        simpler = (each for each in others if _complexity(each) < _complexity(point))
        if (found := next(filter(still_breaks, simpler), None)) is None:
            break
        point = found
    return point
