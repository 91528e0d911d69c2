"""What a search ranges over: points, each of which stands for a model or a procedure."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class Space(ABC):
    """A family of models or procedures to search, in which each member is named by a point.

    A subclass defines `member` and `starts`. By default a point is a flat array.
    """

    @abstractmethod
    def member(self, point: Any) -> Any:
        """The model or procedure at `point`."""

    @abstractmethod
    def starts(self) -> Iterable[Sequence[Any]]:
        """Rows of points to scan. The best of each row may start a climb, so rows should differ in kind."""

    def projected(self, point: Any) -> Any:
        """The nearest point inside the space. Every start and every move passes through this."""
        return np.asarray(point, float)

    def neighbours(self, point: Any, step: float, rng: np.random.Generator) -> Iterable[Any]:
        """Points that differ from `point` by about the share `step`: by default, along each axis."""
        strides = np.diag(step * np.maximum(np.abs(point), 1))
        return [*(point + strides), *(point - strides)]

    def leaps(self, objective: Any, point: Any) -> Any:
        """Moves that use the objective's own form, if there are any: a function from a climber to offers."""
        return None

    def polished(self, objective: Any, points: list[Any], optimizer: Any) -> list[Any]:
        """Each point after gradient ascent, or no points if there is no gradient."""
        return []

    def proposals(self, optimizer: Any) -> list[Any]:
        """Points that are found in some other way, and compete with the ends of the climbs."""
        return []
