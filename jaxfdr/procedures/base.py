"""The interfaces between a procedure and the engines."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.spec import Spec, checked

RATES = "(0, 1)"
MOST_PROCEDURES = 100
#: A level or bet that is any lower is a mistake, and not the rounding of 0.
LEAST_LEVEL = -1e-12


class Procedure(Spec):
    """Decides which tests reject. With `sides=1` only large positive z-scores count as evidence."""

    sides: int = checked(checks.whole, "[1, 2]", default=2, kw_only=True, static=True)

    def shrinkage(self, z: Array) -> Array:
        """What is taken off a rejected z-score to estimate its mean. Other means are estimated by 0."""
        return jnp.zeros_like(z)

    def rate(self, n: Any) -> Any:
        """The error rate that adjusted p-values are compared with, or None if there are none."""
        return None

    def adjusted(self, ascending: Any, n: Any) -> Any:
        """The least `rate` at which each test rejects, for sorted p-values of which n are not NaN."""
        return None

    def report(self, tests: "Tests") -> dict[str, Array]:
        """What else `apply` shows: numbers, or arrays with a value for each test."""
        return {}


class Scores(Protocol):
    """The scores (|z|, or z for one side) of many batteries. Each method returns one value per battery."""

    @property
    def n(self) -> Array:
        """The number of tests, as a float."""

    @property
    def most(self) -> Array:
        """A count that the rejections cannot exceed."""

    @property
    def few_ranks(self) -> Array | None:
        """A column of the ranks 1 to n or beyond, if trying each costs less than choosing which to try."""

    def cutoff(self, level: Array) -> Array:
        """The score whose p-value is `level`."""

    def from_z(self, z: Array) -> Array:
        """The score of a z-score: scores may be held on another scale."""

    def count(self, threshold: Array) -> Array:
        """How many scores reach `threshold`, as a float."""

    def count_above(self, level: Array) -> Array:
        """How many p-values exceed `level`, which may lie beyond any rejection."""

    def count_and_energy(self, threshold: Array) -> tuple[Array, Array]:
        """`count`, and the sum of `signed_square` over the z-scores of those tests."""


class Tests(eqx.Module):
    """One battery, as p-values and as z-scores. If p-values were given, `signed` is False.

    The z of a two-sided p-value is then |z|.
    """

    pvalues: Array
    z: Array
    signed: bool = eqx.field(static=True, default=True)


class Battery(Procedure):
    """Any procedure that sees all its tests at once. A `CutoffRule` is faster, where one fits."""

    @abstractmethod
    def reject(self, tests: Tests) -> Array:
        """A boolean for each test."""

    def refusals(self, tests: Tests) -> dict[str, Array]:
        """Why these tests might allow no sound decision: each error message, and whether it applies."""
        return {}

    def without(self, missing: np.ndarray) -> "Battery":
        """The procedure for the tests that are not missing, if it holds a setting for each test."""
        return self


def signed_square(z: Array) -> Array:
    """z |z|, with z held below 40: no cutoff is so high, and a huge z would swamp a sum."""
    held = jnp.where(z > 40, 40, z)
    return held * jnp.where(held < -40, 40, jnp.abs(held))


class Thresholding(Procedure):
    """A battery procedure that rejects every score at or above a threshold, which it finds by counting."""

    sealed: ClassVar = dict.fromkeys(
        ("reject", "threshold", "cutoff", "prepared", "adjusted"),
        "its levels make every decision, so change those or subclass Battery",
    )

    @abstractmethod
    def threshold(self, scores: Scores) -> Array:
        """The threshold of each battery."""

    def prepared(self, n: Array, most: int) -> "Thresholding":
        """The same procedure with its tables worked out, for up to `most` rejections among n tests."""
        return self


class Stream(Procedure):
    """Tests one hypothesis at a time, and rejects it when p <= level."""

    #: Whether the state holds dozens of numbers, so that few replicates fit in a core's cache.
    has_large_state: ClassVar[bool] = False
    sealed: ClassVar = dict.fromkeys(
        ("reject", "step", "side_by_side", "within"), "a stream rejects when p <= level, so change its level"
    )

    @abstractmethod
    def init(self) -> Any:
        """The state before the first test."""

    @abstractmethod
    def level(self, state: Any) -> Array:
        """The level of the next test."""

    @abstractmethod
    def update(self, state: Any, level: Array, pvalue: Array) -> Any:
        """The state after a test at `level` gave `pvalue`."""

    def wealth(self, state: Any) -> Array:
        """What is left to spend, for `curves`."""
        return jnp.array(jnp.nan)

    def within(self, n: int) -> "Stream":
        """The same rule for at most n tests, if that lets it keep a smaller state."""
        return self

    def step(self, state: Any, pvalue: Array) -> tuple[Any, Array]:
        """The next state, and the level at which `pvalue` was tested."""
        level = self.level(state)
        return self.update(state, level, pvalue), level

    def side_by_side(self, lanes: int) -> "Lanes":
        """The rule for that many streams at once."""
        return Lanes(jax.vmap(self.init, axis_size=lanes), jax.vmap(self.step), jax.vmap(self.wealth))


class Lanes(NamedTuple):
    """A stream's methods, on the states and p-values of many replicates."""

    init: Callable[[], Any]
    step: Callable[[Any, Array], tuple[Any, Array]]
    wealth: Callable[[Any], Array]


def procedure_list(procedures: Any) -> list[Procedure]:
    """Checks the `procedures` argument of an engine: one procedure, or several."""
    several = isinstance(procedures, Iterable) and not isinstance(procedures, str)
    listed = list(islice(procedures, MOST_PROCEDURES + 1)) if several else [procedures]
    if not 1 <= len(listed) <= MOST_PROCEDURES:
        raise InputError(f"Give from 1 to {MOST_PROCEDURES} procedures in one call.")
    return [require_procedure(each) for each in listed]


def require_procedure(procedure: Any) -> Procedure:
    """Checks one procedure."""
    return checks.instance("A procedure", procedure, (Thresholding, Battery, Stream), "one such as BH(q=0.1)")
