"""The interface between a model and the engines."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.noise import Independent, Noise
from jaxfdr.spec import Spec, checked, real

SIZES = "[1, 1e15]"
# With sigma's range, this keeps every squared error inside float32.
HEIGHTS = "[-1e9, 1e9]"


class Signals(NamedTuple):
    """A model with its order forgotten: its zero means, and Binomial(trials, prob) others.

    The others are the leading means of `source`. A `prob` of None means exactly `trials` of them.
    """

    source: "Model"
    trials: int
    prob: float | None = None


class Model(Spec):
    """The means of n tests. A subclass declares the field `n` and defines `draw`."""

    noise: Noise = checked(
        checks.instance, Noise, "a noise such as AR1(rho=0.5)", default=Independent(), kw_only=True
    )
    sigma: float = real("[1e-9, 1e9]", default=1.0, kw_only=True)

    #: Whether every replicate has the same means, up to their order.
    fixed: ClassVar[bool] = False
    sealed: ClassVar = dict.fromkeys(
        ("fixed", "is_shared", "marginal", "signals"), "state the law of the means in an IIDModel's law"
    )

    if TYPE_CHECKING:

        @property
        def n(self) -> int: ...

    def __check_init__(self) -> None:
        if (
            self.noise.size is not None
            and not checks.is_traced(self.n)
            and self.noise.size != self.noise_size
        ):
            raise InputError(
                f"The noise describes {self.noise.size} tests, but the model has {self.noise_size}."
            )

    @property
    def noise_size(self) -> int:
        """How many observations a replicate has."""
        return self.n

    def init(self, draws: Draws) -> Any:
        """The state before the first tile."""
        return ()

    @abstractmethod
    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        """A tile of means, which must broadcast to (rows, lanes), and the next state."""

    def respond(self, draws: Draws, noise: Array, state: Any) -> tuple[Array, Any]:
        """`draw`, for a model that overrides this to let its means depend on earlier outcomes."""
        return self.draw(draws, state)

    def responds_to_noise(self) -> bool:
        """Whether the means come from an overridden `respond`, so that `draw` does not give them."""
        return type(self).respond is not Model.respond

    def is_shared(self) -> bool:
        """Whether `draw` returns one column, shaped (rows, 1), for all replicates."""
        return False

    def marginal(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The values that the means take, and the expected number of tests with each, if known."""
        return None

    def signals(self) -> Signals | None:
        """The law of the non-zero means, if it has that form. It opens the tail path."""
        return None


def require_model(model: Any) -> Model:
    """Checks the `model` argument of an engine."""
    checks.instance("The model", model, Model, "a model such as Spikes(n=1000, count=50, height=3.0)")
    checks.whole("The model's n", getattr(model, "n", None), SIZES)
    return model
