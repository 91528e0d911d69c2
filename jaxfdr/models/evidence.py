"""What a model gives the engines: evidence, and a declaration of its law."""

import enum
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core.spec import Spec
from jaxfdr.models.groups import CountLaw, GroupLaw
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import Draws

SIZES = "[1, 1e15]"
ONE_TAIL = ("upper", "lower")


class NullLaw(Spec):
    """The law of a statistic under the null.

    A law that is not symmetric about 0 must set `tail`, to say which statistics are evidence: "upper" as for
    chi-square or F, "lower", or "both". Procedures see the z-score that has the same p-value.
    """

    tail: ClassVar[str | None] = None

    @abstractmethod
    def sf(self, statistics: Array) -> Array:
        """The chance of a larger statistic."""

    @abstractmethod
    def cdf(self, statistics: Array) -> Array:
        """The chance of a smaller one. 1 - sf would lose the far tail."""

    def z_scores(self, statistics: Array) -> Array:
        upper, lower = (tail(statistics.astype(float)) for tail in (self.sf, self.cdf))
        if self.tail in ONE_TAIL:  # the |z| whose two-sided p-value is that tail
            pvalues = upper if self.tail == "upper" else lower
            return jnp.where(jnp.isnan(pvalues), jnp.nan, gaussian.fast_cutoff(pvalues, sides=2))
        return jnp.sign(lower - upper) * gaussian.fast_cutoff(2 * jnp.minimum(upper, lower), sides=2)


class Evidence(NamedTuple):
    """Some consecutive tests of many replicates. Each array must broadcast to (draws.rows, draws.lanes).

    A test is null if its effect is 0, or for a one-sided test at most 0. A model with a loss also gives
    `errors`, each estimate less its effect. It may then leave out `statistics` that are effect + error.
    A model that sets `has_evalues` gives `evalues`, which the procedures on e-values then use.
    """

    statistics: Array | None
    effects: Array
    errors: Array | None = None
    evalues: Array | None = None


class MeanLaw(enum.Enum):
    """The same groups of equal means in every replicate, independent means with one law, or neither."""

    GROUPS, IID, NONE = "groups", "iid", "none"


class NoiseLaw(NamedTuple):
    """Whether each null's z-score is N(0, 1), whether they are independent, and whether order is immaterial.

    E |noise|^r is finite for every r below `moments`.
    """

    normal: bool = False
    independent: bool = False
    exchangeable: bool = False
    moments: float = math.inf

    @property
    def is_standard(self) -> bool:
        return self.normal and self.independent


class Signals(NamedTuple):
    """A model with its order forgotten: its zero means, and Binomial(trials, prob) others.

    The others are the leading means of `source`, and all equal `height` if that is given.
    A `prob` of None means exactly `trials` of them.
    """

    source: "EvidenceModel"
    trials: int
    prob: float | None = None
    height: float | None = None


class BaseModel(Spec):
    """Any model of n tests. The planner picks a path from these declarations alone."""

    #: Whether a test depends on earlier decisions, as an `InteractiveModel`'s does.
    is_interactive: eqx.AbstractClassVar[bool]
    #: Whether its evidence has errors, and so a risk.
    has_loss: ClassVar[bool] = False
    #: Whether its z-scores are effect + error, so that its evidence leaves them out.
    is_additive: ClassVar[bool] = False
    #: Whether a function on the host draws it.
    is_hosted: ClassVar[bool] = False
    #: Whether it gives e-values of its own.
    has_evalues: ClassVar[bool] = False
    #: The unit of its effects and errors.
    sigma = 1.0
    sealed: ClassVar = dict.fromkeys(
        (
            "mean_law",
            "noise_law",
            "group_law",
            "marginal",
            "signals",
            "count_law",
            "factor_weights",
            "factor_loadings",
            "is_shared",
            "is_additive",
            "is_hosted",
            "is_one_tailed",
        ),
        "state the law of the means in an IIDModel's law",
    )

    if TYPE_CHECKING:

        @property
        def n(self) -> int: ...

    @property
    def mean_law(self) -> MeanLaw:
        return MeanLaw.NONE

    @property
    def noise_law(self) -> NoiseLaw:
        return NoiseLaw()

    @property
    def is_one_tailed(self) -> bool:
        """Whether its p-values are one tail of its statistics, so that its z-scores have no signs."""
        return False

    def group_law(self) -> GroupLaw | None:
        """The law of the means, in units of sigma and in a form that JAX can trace, if there is one."""
        return None

    def law_in_order(self, n: int) -> GroupLaw | None:
        """The same with a group for each test in turn, unless one group holds them all."""
        return self.group_law()

    def marginal(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The values that the means take, and the expected number of tests with each, if known."""
        return None

    def signals(self) -> Signals | None:
        """The law of the non-zero means, if it has that form."""
        return None

    def factor_loadings(self) -> Any:
        """If there is just one common factor, the loading of all the groups of `group_law`, or of each."""
        return None

    def factor_weights(self) -> np.ndarray:
        """The sum of the squared loadings on each common factor that `first_state_given` can set."""
        return np.zeros(0)

    def count_law(self) -> CountLaw | None:
        """The law of the tests with their order forgotten, if they fall into a few groups."""
        return None

    def is_shared(self) -> bool:
        """Whether its effects are one column, shaped (rows, 1), for all replicates."""
        return False


class EvidenceModel(BaseModel):
    """Tests of any kind. A subclass declares the field `n`, and defines `observe`.

    Its statistics are z-scores, unless `null_law` says otherwise.
    """

    is_interactive: ClassVar[bool] = False

    @property
    def null_law(self) -> NullLaw | None:
        return None

    @property
    def is_one_tailed(self) -> bool:
        return self.null_law is not None and self.null_law.tail in ONE_TAIL

    def first_state(self, draws: Draws) -> Any:
        """The state before the first tile."""
        return ()

    @abstractmethod
    def observe(self, draws: Draws, state: Any) -> tuple[Evidence, Any]:
        """The tests of one tile, and the next state."""


class InteractiveModel(BaseModel):
    """Tests that depend on which earlier ones a stream rejected. Its methods follow one replicate."""

    is_interactive: ClassVar[bool] = True

    @property
    @abstractmethod
    def working_size(self) -> int:
        """How many numbers a replicate's state holds."""

    @abstractmethod
    def replicates(self, draws: Draws, n: int) -> tuple[Array, Any]:
        """The effects of each replicate, shaped (lanes, n), and whatever else `first_state` needs of it."""

    @abstractmethod
    def first_state(self, effects: Array, drawn: Any, draws: Draws) -> Any:
        """A replicate's state before any rejection."""

    @abstractmethod
    def pvalues(self, state: Any, sides: int) -> Callable[[Array], Array]:
        """The p-value of each test as things stand, or NaN for one that cannot be made."""

    @abstractmethod
    def after(self, state: Any, test: Array, rejected: Array) -> Any:
        """The state once `test` has been decided. A test that is not rejected must change nothing."""

    @abstractmethod
    def loss(self, state: Any) -> Array:
        """The squared errors at the end, which add up to the loss."""
