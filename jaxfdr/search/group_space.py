"""Fixed means as a few groups of equal spikes, for sets that hold too many spikes to list."""

import decimal
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.grouped import Groups
from jaxfdr.models.sets import WeakLpBall
from jaxfdr.search import moves
from jaxfdr.search.problem import MANY_SPIKES, Problem
from jaxfdr.search.space import Space

_MOST_GROUPS = 3  # each number of groups is compiled anew
_STAIRS, _RUNGS = 24, 12


class Grouping(NamedTuple):
    """`counts[g]` spikes of `heights[g]`. With `stairs`, the other means run down the edge of a weak ball."""

    heights: np.ndarray
    counts: np.ndarray
    stairs: bool = False

    @staticmethod
    def of(height: float, count: float, stairs: bool = False) -> "Grouping":
        return Grouping(np.array([height]), np.array([count], float), stairs)

    def joined(self, height: float, count: float) -> "Grouping":
        return self._replace(heights=np.append(self.heights, height), counts=np.append(self.counts, count))


def shortened(numbers: np.ndarray, digits: int = 8) -> np.ndarray:
    """Few digits, so that a model prints as it is. Rounding toward 0 cannot leave a set."""
    toward_zero = decimal.Context(prec=digits, rounding=decimal.ROUND_DOWN)
    return np.array([float(toward_zero.create_decimal(str(each))) for each in numbers])


class GroupSpace(Space):
    """Its points are `Grouping`s, tallest group first."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def member(self, point: Grouping) -> Model:
        n, noise, (heights, counts, stairs) = self.problem.n, self.problem.noise, point
        if stairs and isinstance(ball := self.problem.within, WeakLpBall):
            lower, more = ball.stairs(counts.sum(), n, _STAIRS)
            heights = np.append(heights, shortened(np.copysign(lower, heights[-1])))
            counts = np.append(counts, more)
        if len(heights) <= 1:
            return Spikes(n, int(counts.sum()), heights.sum(), noise=noise)
        if nulls := n - counts.sum():
            heights, counts = np.append(heights, 0), np.append(counts, nulls)
        return Groups(counts, heights, noise=noise)

    def projected(self, point: Grouping) -> Grouping:
        problem, most = self.problem, self.problem.most_spikes
        heights, group = np.unique(point.heights, return_inverse=True)
        order = np.argsort(-abs(heights), kind="stable")
        heights, counts = heights[order], np.bincount(group, point.counts)[order] * (heights[order] != 0)
        # Rounding the running total keeps it within the most that the set allows.
        ranks = (counts.cumsum() / max(1, counts.sum() / most)).round().clip(max=most)
        counts = np.diff(ranks, prepend=0)
        heights, counts = heights[counts > 0], counts[counts > 0]
        if not len(counts):
            return Grouping(heights, counts)
        heights = shortened(problem.shrunk(heights, counts)[0])
        if point.stairs:  # they begin where the lowest group meets the edge
            counts[-1] += max(0, problem.within.most_of(abs(heights[-1]), problem.n) - counts.sum())
        return Grouping(heights, counts, point.stairs)

    def starts(self) -> list[list[Grouping]]:
        """Equal spikes: a row of heights for each count, and one with as many as the set holds of each."""
        problem, heights = self.problem, moves.start_heights(self.problem)
        fullest = [Grouping.of(each, max(1, problem.within.most_of(each, problem.n))) for each in heights]
        # The rungs are closest among few spikes, where an inflation has its peaks.
        counts = np.unique((problem.most_spikes ** (np.linspace(0, 1, _RUNGS) ** 1.5)).round())
        rows = [[Grouping.of(height, count) for height in heights] for count in counts]
        if any(each.counts[0] < problem.most_spikes for each in fullest):
            rows.append(fullest)
        if isinstance(problem.within, WeakLpBall):
            rows.append([each._replace(stairs=True) for each in fullest])
        if not problem.metric.needs_loss:  # an error rate can peak with no signal at all
            rows.insert(0, [Grouping.of(0, 0)])
        return [[signed for each in row for signed in self._sign_patterns(each)] for row in rows]

    def _sign_patterns(self, start: Grouping) -> Iterator[Grouping]:
        yield start
        if self.problem.signed:
            if not self.problem.ignores_signs:
                yield start._replace(heights=-start.heights)
            yield start._replace(counts=start.counts / 2).joined(-start.heights[0], start.counts[0] / 2)

    def neighbours(self, point: Grouping, step: float, rng: np.random.Generator) -> Iterator[Grouping]:
        heights, counts, _ = point
        groups = len(heights)
        yield point
        for chosen in [np.ones(groups), *(np.eye(groups) if groups > 1 else ())]:
            for way in (chosen, -chosen):
                yield point._replace(heights=heights * (1 + step / 2) ** way)
                resized = counts + way * np.maximum(1, abs(counts * (1 + 2 * step) ** way - counts))
                yield point._replace(counts=resized)
                # Fewer spikes can be taller within a ball, and more of them may do better lower.
                taller = moves.height_factor(self.problem, counts / resized.clip(min=0.5))
                yield point._replace(heights=heights * taller, counts=resized)
            if self.problem.signed:
                yield point._replace(heights=heights * (1 - 2 * chosen))
            if chosen.sum() < groups:
                yield point._replace(counts=counts * (1 - chosen))
        if groups < _MOST_GROUPS and not point.stairs:
            yield from self._with_another_group(point, step, rng)

    def _with_another_group(
        self, point: Grouping, step: float, rng: np.random.Generator
    ) -> Iterator[Grouping]:
        problem, spikes = self.problem, point.counts.sum()
        signs = (1, -1) if problem.signed else (1,)
        if any(each.sides == 1 for each in problem.procedures):
            # At a mean of 0 a one-sided risk has a slope, and the oracle's has none.
            yield from (point.joined(sign * step / 4, problem.n - spikes) for sign in signs)
        if spikes > MANY_SPIKES:  # fewer are left equal, which lets them be scored exactly
            for height in rng.uniform(0, moves.highest_start(problem), 2):
                yield from (point.joined(sign * height, step * spikes) for sign in signs)
