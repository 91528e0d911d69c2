"""The noise that is added to the means."""

from abc import abstractmethod
from typing import Any, ClassVar

from jax import Array

from jaxfdr.draws import Draws
from jaxfdr.spec import Spec


class Noise(Spec):
    """Draws the noise of each tile in turn, in units of sigma."""

    #: Whether the order of the tests leaves the joint law unchanged.
    exchangeable: ClassVar[bool] = False

    def init(self, draws: Draws) -> Any:
        """The state before the first tile."""
        return ()

    @abstractmethod
    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        """A tile of noise, shaped (rows, lanes), and the next state."""


class Independent(Noise):
    """Independent N(0, 1)."""

    exchangeable: ClassVar[bool] = True

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return draws.normal(), state
