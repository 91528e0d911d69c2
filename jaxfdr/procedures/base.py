"""The interfaces between a procedure and the engines."""

from abc import abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.spec import Spec, checked

RATES = "(0, 1)"
MOST_PROCEDURES = 100


class Procedure(Spec):
    """Decides which tests reject. With `sides=1` only large positive z-scores count as evidence."""

    sides: int = checked(checks.whole, "[1, 2]", default=2, kw_only=True, static=True)

    def shrinkage(self, z: Array) -> Array:
        """What is taken off a rejected z-score to estimate its mean. Other means are estimated by 0."""
        return jnp.zeros_like(z)


class Scores(Protocol):
    """The scores (|z|, or z for one side) of many batteries. Each method returns one value per battery."""

    @property
    def n(self) -> Array:
        """The number of tests, as a float."""

    @property
    def most(self) -> Array:
        """A count that the rejections cannot exceed."""

    def cutoff(self, level: Array) -> Array:
        """The score whose p-value is `level`."""

    def count(self, threshold: Array) -> Array:
        """How many scores reach `threshold`, as a float."""


class Thresholding(Procedure):
    """A battery procedure that rejects every score at or above a threshold, which it finds by counting."""

    @abstractmethod
    def threshold(self, scores: Scores) -> Array:
        """The threshold of each battery."""


class Stream(Procedure):
    """Tests one hypothesis at a time, and rejects it when p <= level."""

    @abstractmethod
    def init(self) -> Any:
        """The state before the first test."""

    @abstractmethod
    def level(self, state: Any) -> Array:
        """The level of the next test."""

    @abstractmethod
    def update(self, state: Any, level: Array, pvalue: Array) -> Any:
        """The state after a test at `level` gave `pvalue`."""

    def step(self, state: Any, pvalue: Array) -> tuple[Any, Array]:
        """The next state, and the level at which `pvalue` was tested."""
        level = self.level(state)
        return self.update(state, level, pvalue), level


def procedure_list(procedures: Any) -> list[Procedure]:
    """Checks the `procedures` argument of an engine: one procedure, or several."""
    several = isinstance(procedures, Iterable) and not isinstance(procedures, str)
    listed = list(islice(procedures, MOST_PROCEDURES + 1)) if several else [procedures]
    if not 1 <= len(listed) <= MOST_PROCEDURES:
        raise InputError(f"Give from 1 to {MOST_PROCEDURES} procedures in one call.")
    return [checks.instance("A procedure", each, Procedure, "one such as BH(q=0.1)") for each in listed]
