"""Where a search starts, and the discrete moves that it tries.

0 is a local optimum for every mean, so a gradient never adds a spike. These moves do.
"""

import math
from collections.abc import Iterator

import numpy as np

from jaxfdr.search.problem import ATOMS, LONGEST_VECTOR, Candidate, Problem

# The first and last spike of each starting pattern, as shares of the room that is left.
_SPANS = ((0.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.35, 0.95))
# Outside a ball, resized spikes change height as they would in one of this p: a little.
_FREE_POWER = 8


def highest_start(problem: Problem) -> float:
    """A mean past the cutoffs of any usual procedure. Moves can go higher."""
    return math.sqrt(2 * math.log(problem.n)) + 3


def starts(problem: Problem) -> list[list[Candidate]]:
    """Equal spikes or two-point priors, as one list of heights and placements for each count."""
    heights = np.linspace(0, highest_start(problem), 10)[1:]
    if problem.is_prior:
        rows = [_two_point_priors(count, heights) for count in _ladder(0.3, problem.most_spikes)]
    else:
        counts = _ladder(1, min(problem.most_spikes, LONGEST_VECTOR)).round().astype(int)
        rows = [_equal_spikes(problem, count, heights) for count in np.unique(counts)]
    return [[problem.feasible(each) for each in row] for row in rows]


def _ladder(least: float, most: int) -> np.ndarray:
    return np.geomspace(least, most, min(24, 4 + 2 * int(math.log(most))))


def _two_point_priors(count: float, heights: np.ndarray) -> list[Candidate]:
    return [Candidate(np.full(ATOMS, height), count * np.eye(ATOMS)[0], None) for height in heights]


def _equal_spikes(problem: Problem, count: int, heights: np.ndarray) -> list[Candidate]:
    spans = _SPANS[:1] if problem.orderless else _SPANS
    room = problem.n - count
    places = [np.arange(count) + (np.linspace(*span, count) * room).astype(int) for span in spans]
    return [Candidate(np.full(count, height), np.ones(count), at) for height in heights for at in places]


def neighbours(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Candidates that differ from `current` by about the share `step`. They may lie outside the set."""
    for factor in (1 + step / 2, 1 / (1 + step / 2)):
        yield current._replace(heights=current.heights * factor)
    for resized in _resized(problem, current, step):
        yield resized
        # Fewer spikes can be taller within a ball, and more of them may do better lower.
        thinning = current.counts.sum() / max(resized.counts.sum(), 1e-9)
        taller = thinning ** (1 / getattr(problem.within, "p", _FREE_POWER))
        yield resized._replace(heights=resized.heights * min(taller, 2))
    if current.positions is None:
        yield from _other_atoms(problem, current, step, rng)
    elif not problem.orderless and len(current.positions):
        yield from _other_positions(problem, current, step, rng)


def _resized(problem: Problem, current: Candidate, step: float) -> Iterator[Candidate]:
    heights, counts, positions = current
    for factor in (1 + 2 * step, 1 / (1 + 2 * step)):
        if positions is None:
            yield current._replace(counts=counts * factor)
        elif old := len(positions):
            new = max(round(old * factor), old + 1) if factor > 1 else min(round(old * factor), old - 1)
            ranks = np.linspace(0, old - 1, new)
            places = np.arange(new)
            if not problem.orderless and new <= problem.n:
                # The gaps keep their pattern, so that the others make room for a new spike.
                room = np.interp(ranks, np.arange(old), positions - np.arange(old))
                places = places + room.astype(int).clip(max=problem.n - new)
            yield Candidate(heights[ranks.round().astype(int)], np.ones(new), places)


def _other_atoms(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Drops the lightest atom, or puts it at a random height."""
    heights, counts, _ = current
    lightest = np.arange(ATOMS) == counts.argmin()
    if counts.min() > 0:
        yield current._replace(counts=np.where(lightest, 0, counts))
    regrown = np.where(lightest, step * counts.sum(), counts)
    for height in rng.uniform(0, highest_start(problem), 2):
        yield Candidate(np.where(lightest, height, heights), regrown, None)


def _other_positions(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Shifts the late spikes, the early ones or a random one; drops that one, or copies it elsewhere."""
    heights, counts, positions = current
    assert positions is not None
    count = len(positions)
    chosen = np.arange(count) == rng.integers(count)
    lateness = (np.arange(count) + 0.5) / count
    distance = max(1, step * problem.n / 2)
    for pull in (lateness, 1 - lateness, chosen / math.sqrt(count)):
        for sign in (1, -1):
            yield current._replace(positions=positions + (sign * distance * pull).round().astype(int))
    yield Candidate(heights[~chosen], counts[~chosen], positions[~chosen])
    elsewhere = rng.integers(problem.n)
    yield Candidate(np.append(heights, heights[chosen]), np.ones(count + 1), np.append(positions, elsewhere))
