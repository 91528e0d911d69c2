"""Sets of mean vectors, and of priors, within which a search stays.

Both are written as `counts[i]` tests with mean `heights[i]`. A prior has n times its weights as counts.
Every set constrains |mean| alone, so its methods take the sizes of the means.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from jaxfdr.core.spec import Spec, real, whole

#: The means that a search may try: of either sign, or those of at least 0.
SIGNS = ("both", "positive")


class Constraint(Spec):
    """A set. Its methods work on NumPy and JAX arrays alike."""

    @abstractmethod
    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        """A nearby member of the set, for heights that are not negative."""

    def most_spikes(self, n: int) -> int:
        """How many means may be non-zero."""
        return n

    def most_of(self, height: float, n: int) -> int:
        """How many means may have this size, which must not pass `tallest`, while the rest are 0."""
        return self.most_spikes(n)

    def tallest(self, n: int) -> float:
        """The largest |mean| of any vector in the set."""
        return math.inf

    def bounds_moment(self, power: float) -> bool:
        """Whether E |mean|^power has a bound over the priors in the set."""
        return False

    def cost(self, heights: np.ndarray) -> np.ndarray:
        """What each mean uses of `budget`."""
        return np.zeros_like(heights)

    def budget(self, n: int) -> float:
        """A bound on the mean cost of a test."""
        return math.inf


class Unconstrained(Constraint):
    """Any means."""

    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        return heights, counts


class Box(Constraint):
    """Every |mean| is at most `bound`."""

    bound: float = real("(0, 1e9]")

    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        return heights.clip(max=self.bound), counts

    def tallest(self, n: int) -> float:
        return self.bound

    def bounds_moment(self, power: float) -> bool:
        return True


class L0Ball(Constraint):
    """At most `count` means are non-zero. For a prior, that holds in expectation."""

    count: int = whole("[1, 1e15]")

    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        return heights, counts / (counts.sum() / self.count).clip(min=1)

    def most_spikes(self, n: int) -> int:
        return min(n, self.count)

    def cost(self, heights: np.ndarray) -> np.ndarray:
        return (heights != 0).astype(float)

    def budget(self, n: int) -> float:
        return self.count / n


class _PowerBall(Constraint):
    p: float = real("[0.01, 20]")
    eta: float = real("(0, 1e6]")

    def most_of(self, height: float, n: int) -> int:
        return int(n * (self.eta / max(height, self.eta)) ** self.p)

    def tallest(self, n: int) -> float:
        return self.eta * math.exp(min(math.log(n) / self.p, 700))

    def cost(self, heights: np.ndarray) -> np.ndarray:
        return heights**self.p


class LpBall(_PowerBall):
    """Σ |mean|^p is at most n eta^p."""

    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        # The floor keeps the slope of the power finite at 0.
        used = counts @ (heights.clip(min=1e-100) / self.eta) ** self.p / n
        return heights * used.clip(min=1) ** (-1 / self.p), counts

    def bounds_moment(self, power: float) -> bool:
        return power <= self.p

    def budget(self, n: int) -> float:
        return self.eta**self.p


class WeakLpBall(_PowerBall):
    """The k-th largest |mean| is at most eta (n / k)^(1/p)."""

    def bounds_moment(self, power: float) -> bool:
        return power < self.p

    def shrink(self, heights: Any, counts: Any, n: int) -> tuple[Any, Any]:
        xp = heights.__array_namespace__()
        order = (-heights).argsort(stable=True)
        ranks = counts[order].cumsum()[order.argsort()].clip(min=1e-100)
        return xp.minimum(heights, self.eta * xp.exp((xp.log(n / ranks) / self.p).clip(max=700))), counts

    def stairs(self, rank: float, n: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The heights and counts of up to `steps` groups that follow the edge from past `rank` to n.

        They lose least of Σ mean² if their density in log rank is the root of that sum's.
        """
        grid = np.linspace(0, math.log(n / rank), 4000)
        mass = np.exp((0.5 - 1 / self.p) * grid).cumsum()
        ends = rank * np.exp(np.interp(np.arange(1, steps + 1) / (steps + 0.5), mass / mass[-1], grid))
        # Each step holds at least one test.
        least = np.arange(1, steps + 1)
        ends = np.unique((np.maximum.accumulate((ends.round() - least).clip(min=rank)) + least).clip(max=n))
        ends = ends[ends > rank]
        return self.eta * (n / ends) ** (1 / self.p), np.diff(ends, prepend=rank)
