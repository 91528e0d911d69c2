"""What a procedure declares to the engines. Its decisions follow from that same declaration."""

import enum
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.spec import Spec, checked
from jaxfdr.procedures.scores import Scores

RATES = "(0, 1)"
#: A level or bet that is any lower is a mistake, and not the rounding of 0.
LEAST_LEVEL = -1e-12
#: A p-value up to this many times its level ties with it, up to rounding.
TIE = 1 + 4 * float(np.finfo(float).eps)


class Form(enum.Flag):
    """The mathematical form of a procedure, from which the planner picks a path."""

    SINGLE_STEP = enum.auto()
    STEP_UP = enum.auto()
    STEP_DOWN = enum.auto()
    PENALIZED = enum.auto()
    #: Step-up at levels that are divided by an estimate of the share of nulls.
    ADAPTIVE = enum.auto()
    #: Step-up twice, the second time at levels that depend on the first's rejections.
    TWO_STAGE = enum.auto()
    #: A threshold that needs no test but those that step-up at its `level` rejects.
    WITHIN_STEP_UP = enum.auto()
    #: Any function of the whole battery.
    WHOLE = enum.auto()
    #: The same, where JAX cannot compile it.
    HOST = enum.auto()
    #: Any rule that sets each level from the earlier tests.
    STREAM = enum.auto()
    #: A stream whose state is one wealth, which only the decisions move.
    WEALTH_CHAIN = enum.auto()

    CUTOFFS = SINGLE_STEP | STEP_UP | STEP_DOWN | PENALIZED
    THRESHOLD = CUTOFFS | ADAPTIVE | TWO_STAGE | WITHIN_STEP_UP
    SEQUENTIAL = STREAM | WEALTH_CHAIN


class Tests(eqx.Module):
    """One battery, as p-values and as z-scores. If p-values were given, `signed` is False.

    The z of a two-sided p-value is then |z|. `key` is a JAX key of this battery's own, for a randomised rule.
    `rounding` is the relative error of data that were given in a low precision.
    """

    pvalues: Array
    z: Array
    signed: bool = eqx.field(static=True, default=True)
    key: Any = None
    ascending: Array | None = None
    rounding: float = eqx.field(static=True, default=0.0)

    @property
    def sorted_pvalues(self) -> Array:
        """The p-values from the smallest up. They are sorted once for all the procedures of a call."""
        return jnp.sort(self.pvalues) if self.ascending is None else self.ascending

    @staticmethod
    def shaped(n: int) -> "Tests":
        """A stand-in for n tests, to trace a procedure with."""
        values: Any = jax.ShapeDtypeStruct((n,), jnp.float64)
        return Tests(values, values, key=jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")))


class Procedure(Spec):
    """Decides which tests reject. With `sides=1` only large positive z-scores count as evidence."""

    sides: int = checked(checks.whole, "[1, 2]", default=2, kw_only=True, static=True)

    form: eqx.AbstractClassVar[Form]
    #: Whether a two-sided decision can depend on the signs of the z-scores.
    sees_signs: ClassVar[bool] = False
    sealed: ClassVar = dict.fromkeys(
        ("form", "sees_signs", "keeps_estimates", "has_known_risk"), "its base class declares that"
    )

    def shrinkage(self, z: Array) -> Array:
        """What is taken off a rejected z-score to estimate its mean. Other means are estimated by 0."""
        return jnp.zeros_like(z)

    @property
    def keeps_estimates(self) -> bool:
        """Whether a rejected mean is estimated by its observation."""
        return type(self).shrinkage is Procedure.shrinkage

    @property
    def has_known_risk(self) -> bool:
        """Whether its estimates are hard or soft thresholding, the two whose risk has a closed form."""
        return self.keeps_estimates

    def rate(self, n: Any) -> Any:
        """The error rate that adjusted p-values are compared with, or None if there are none."""
        return None

    def require_length(self, n: int) -> None:
        """Refuses more tests than its settings provide for."""

    def report(self, tests: Tests) -> dict[str, Array]:
        """What else `apply` shows: numbers, or arrays with a value for each test."""
        return {}

    def for_evalues(self) -> "Procedure | None":
        """For a rule on e-values, the procedure that makes its decisions from the p-values min(1, 1/e)."""
        return None


class Battery(Procedure):
    """Any procedure that sees all its tests at once. A rule that is given by its levels is faster."""

    form: ClassVar = Form.WHOLE
    sees_signs: ClassVar[bool] = True
    #: Whether it has `reject_columns`, which takes the `Tests` of many batteries along a last axis.
    broadcasts: ClassVar[bool] = False
    sealed: ClassVar = {"broadcasts": "write reject for one battery, and it is vectorised for you"}

    @abstractmethod
    def reject(self, tests: Tests) -> Any:
        """A boolean for each test; or that, and an estimate of each mean on the scale of z."""

    def refusals(self, tests: Tests) -> dict[str, Array]:
        """Why these tests might allow no sound decision: each error message, and whether it applies."""
        return {}

    def without(self, missing: np.ndarray) -> "Battery":
        """The procedure for the tests that are not missing, if it holds a setting for each test."""
        return self


class Thresholding(Procedure):
    """A battery procedure that rejects every score at or above a threshold, which it finds by counting."""

    sealed: ClassVar = dict.fromkeys(
        ("reject", "threshold", "cutoff_tables", "adjusted"),
        "its levels make every decision, so change those or subclass Battery",
    )

    def cutoff_tables(self, n: Array, most: int) -> Any:
        """What `threshold` needs worked out once, for up to `most` rejections among n tests."""
        return None

    @abstractmethod
    def threshold(self, scores: Scores, tables: Any) -> Array:
        """The threshold of each battery."""

    def adjusted(self, ascending: Any, n: Any) -> Any:
        """The least `rate` at which each test rejects, for sorted p-values of which n are not NaN."""
        return None


class Decision(NamedTuple):
    """The level at which a stream made a test, and whether it rejected."""

    level: Array
    rejected: Array


class Stream(Procedure):
    """Tests one hypothesis at a time, and rejects it when p <= level."""

    form: ClassVar = Form.STREAM
    #: Whether its state is a long vector, and its methods take many streams along a last axis.
    broadcasts: ClassVar[bool] = False
    sealed: ClassVar = dict.fromkeys(
        (
            "reject",
            "rejects",
            "step",
            "for_length",
            "broadcasts",
            "counts_rows",
            "after_missing",
            "reciprocal_ratios",
        ),
        "a stream rejects when p <= level, so change its level",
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

    def reciprocal_ratios(self, z: Array) -> Array | None:
        """For a rule on e-values, 1/e for the likelihood ratios that it makes of z-scores."""
        return None

    def for_length(self, n: int, precise: bool = False) -> "Stream":
        """The same rule for at most n tests, if that lets it keep a smaller state."""
        return self

    @property
    def counts_rows(self) -> bool:
        """Whether it has a setting for each row of the data, and so must be told of a missing test."""
        return False

    def after_missing(self, state: Any) -> Any:
        """The state after a missing test."""
        return state

    @staticmethod
    def rejects(pvalue: Array, level: Array) -> Array:
        """The one definition of a stream's rejection."""
        return pvalue <= level

    @staticmethod
    def tied(pvalue: Array, level: Array, least: Array) -> Array:
        """A rounded p-value may have been as low as `least`. If that reaches the level, it ties with it."""
        ties = Stream.rejects(least, level * (1 + 4 * jnp.finfo(float).eps))
        return jnp.where(ties, jnp.minimum(pvalue, level), pvalue)

    def step(self, state: Any, pvalue: Array, least: Array | None = None) -> tuple[Any, Decision]:
        """The next state, and the decision on `pvalue`, which may be `tied`."""
        level = self.level(state)
        if least is not None:
            pvalue = self.tied(pvalue, level, least)
        return self.update(state, level, pvalue), Decision(level, self.rejects(pvalue, level))
