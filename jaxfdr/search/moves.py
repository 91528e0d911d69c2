"""Where a search over means starts, and the discrete moves that it tries.

0 is a local optimum for every mean, so a gradient never adds a spike or changes its sign. These moves do.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfdr.search.problem import ATOMS, LARGEST_MEAN, LONGEST_VECTOR, Candidate, Problem

# The first and last spike of each starting pattern, as shares of the room that is left.
_SPANS = ((0.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.35, 0.95))
# Outside a ball, resized spikes change height as they would in one of this p: a little.
_FREE_POWER = 8
_FAR_START = 1e6  # stands for an infinite mean, where the set has no edge
_SINGLE_FLIPS = 4
_LONGEST_FILLED = 5000  # with no mean of 0 left, every test must be simulated


def highest_start(problem: Problem) -> float:
    """A mean past the cutoffs of any usual procedure. Moves can go higher."""
    return math.sqrt(2 * math.log(problem.n)) + 3


def start_heights(problem: Problem) -> np.ndarray:
    heights = np.linspace(0, highest_start(problem), 10)[1:]
    if not problem.keeps_far_means:
        edge = problem.within.tallest(problem.n)
        heights = np.append(heights, edge if edge <= LARGEST_MEAN else _FAR_START)
    return heights


def height_factor(problem: Problem, thinning: Any) -> Any:
    """How much taller to make spikes that have become fewer by this factor."""
    return np.minimum(thinning ** (1 / getattr(problem.within, "p", _FREE_POWER)), 2)


def starts(problem: Problem) -> list[list[Candidate]]:
    """Equal spikes or two-point priors, as one list of heights, placements and signs for each count."""
    heights = start_heights(problem)
    if problem.is_prior:
        rows = [_two_point_priors(count, heights) for count in _ladder(0.3, problem.most_spikes)]
    else:
        counts = _ladder(1, min(problem.most_spikes, LONGEST_VECTOR)).round().astype(int)
        rows = [_equal_spikes(problem, count, heights) for count in np.unique(counts)]
    if not problem.metric.needs_loss:  # an error rate can peak with no signal at all
        rows.insert(0, [rows[0][0]._replace(heights=0 * rows[0][0].heights)])
    if problem.signed:
        rows = [[signed for each in row for signed in _sign_patterns(problem, each)] for row in rows]
    return rows


def _ladder(least: float, most: int) -> np.ndarray:
    return np.geomspace(least, most, min(24, 4 + 2 * int(math.log(most))))


def _two_point_priors(count: float, heights: np.ndarray) -> list[Candidate]:
    return [Candidate(np.full(ATOMS, height), count * np.eye(ATOMS)[0], None) for height in heights]


def _equal_spikes(problem: Problem, count: int, heights: np.ndarray) -> list[Candidate]:
    spans = _SPANS[:1] if problem.orderless else _SPANS
    room = problem.n - count
    places = [np.arange(count) + (np.linspace(*span, count) * room).astype(int) for span in spans]
    return [Candidate(np.full(count, height), np.ones(count), at) for height in heights for at in places]


def _sign_patterns(problem: Problem, start: Candidate) -> list[Candidate]:
    """A positive start, its negative, and mixed signs: with the noise's correlations and against them."""
    heights, counts, positions = start
    if positions is None:
        halves = Candidate(heights * (-1) ** np.arange(ATOMS), (counts + np.roll(counts, 1)) / 2, None)
        return [start, start._replace(heights=-heights), halves]
    along = np.ones(len(positions)) if problem.noise.law.exchangeable else problem.noise_signs[positions]
    patterns = [abs(along), -abs(along), along, -along, along * (-1) ** np.arange(len(along))]
    return [start._replace(heights=heights * signs) for signs in np.unique(patterns, axis=0)[::-1]]


def neighbours(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Candidates that differ from `current` by about the share `step`. They may lie outside the set."""
    follows_noise = problem.signed and problem.ignores_signs and not problem.noise.law.exchangeable

    def aligned(candidate: Candidate) -> Candidate:
        """Where signs count only beside those of the noise, a spike that moves keeps that relation."""
        if candidate.positions is None or not follows_noise:
            return candidate
        signs = problem.noise_signs.take(candidate.positions, mode="clip")
        return candidate._replace(heights=candidate.heights * signs)

    yield from map(aligned, _reshaped(problem, aligned(current), step, rng))
    if problem.signed:
        yield from map(aligned, _flipped(aligned(current), step, rng))


def _flipped(current: Candidate, step: float, rng: np.random.Generator) -> Iterator[Candidate]:
    """Flips every sign, a few single ones, or the last of those of either sign."""
    heights = current.heights
    used = np.flatnonzero(current.counts)
    groups = [used, *rng.permutation(used)[:_SINGLE_FLIPS, None]]
    for same in (used[heights[used] > 0], used[heights[used] < 0]):
        groups.append(same[int((1 - step) * len(same)) :])
    for group in dict.fromkeys(tuple(group) for group in groups if len(group)):
        yield current._replace(heights=np.where(np.isin(np.arange(len(heights)), group), -heights, heights))


def _reshaped(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    for factor in (1 + step / 2, 1 / (1 + step / 2)):
        yield current._replace(heights=current.heights * factor)
    for resized in _resized(problem, current, step):
        yield resized
        # Fewer spikes can be taller within a ball, and more of them may do better lower.
        thinning = current.counts.sum() / max(resized.counts.sum(), 1e-9)
        yield resized._replace(heights=resized.heights * height_factor(problem, thinning))
    if any(each.sides == 1 for each in problem.procedures):
        yield from _filled(problem, current, step / 4)
    if current.positions is None:
        yield from _other_atoms(problem, current, step, rng)
    elif not problem.orderless and len(current.positions):
        yield from _other_positions(problem, current, step, rng)


def _filled(problem: Problem, current: Candidate, size: float) -> Iterator[Candidate]:
    """Puts a small mean in place of every 0, where a one-sided risk has a slope and the oracle's has none."""
    heights, counts, positions = current
    for height in (size, -size) if problem.signed else (size,):
        if positions is None:
            lightest = np.arange(ATOMS) == counts.argmin()
            rest = max(0, problem.n - counts[~lightest].sum())
            yield Candidate(np.where(lightest, height, heights), np.where(lightest, rest, counts), None)
        elif problem.n <= _LONGEST_FILLED:
            means = current.means(problem.n)
            yield Candidate.of_means(np.where(means == 0, height, means))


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
    fresh = rng.uniform(0, highest_start(problem), 2)
    for height in np.append(fresh, -fresh) if problem.signed else fresh:
        yield Candidate(np.where(lightest, height, heights), regrown, None)


def _other_positions(
    problem: Problem, current: Candidate, step: float, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Shifts the late spikes, the early ones or a random one; tilts the heights; drops or copies that one."""
    heights, counts, positions = current
    assert positions is not None
    count = len(positions)
    chosen = np.arange(count) == rng.integers(count)
    lateness = (np.arange(count) + 0.5) / count
    distance = max(1, step * problem.n / 2)
    for pull in (lateness, 1 - lateness, chosen / math.sqrt(count)):
        for sign in (1, -1):
            yield current._replace(positions=positions + (sign * distance * pull).round().astype(int))
    if not problem.noise.law.exchangeable:  # the best heights can differ by more than the ascent can cover
        for slope in (2 * step, -2 * step):
            yield current._replace(heights=heights * np.exp(slope * (lateness - 0.5)))
    yield Candidate(heights[~chosen], counts[~chosen], positions[~chosen])
    elsewhere = rng.integers(problem.n)
    yield Candidate(np.append(heights, heights[chosen]), np.ones(count + 1), np.append(positions, elsewhere))
