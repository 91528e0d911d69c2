"""Signal that comes in bursts."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import real, whole
from jaxfdr.models.base import HEIGHTS, Model
from jaxfdr.models.evidence import SIZES
from jaxfdr.models.priors import NormalSlab, TwoPoint
from jaxfdr.numerics.draws import Draws


class MarkovMeans(Model):
    """A stationary on-off chain that is on for the share `prob` of tests, in runs of mean length `burst`.

    While it is on, each mean is drawn from N(height, spread²). Otherwise the mean is 0.
    """

    n: int = whole(SIZES)
    prob: float = real("[0, 1)")
    height: float = real(HEIGHTS)
    burst: float = real("[1, 1e15]", default=10.0)
    spread: float = real("[0, 1e8]", default=0.0, kw_only=True)

    def __check_init__(self) -> None:
        if not checks.is_traced(self) and self._onset > 1 + 1e-12:
            least = self.prob / (1 - self.prob)
            raise InputError(f"MarkovMeans needs a burst of at least {least:.6g} to reach prob={self.prob}.")

    @property
    def _onset(self) -> float:
        return self.prob / (1 - self.prob) / self.burst

    def init(self, draws: Draws) -> Array:
        return draws.at(0, 1).uniform(2)[0] < self.prob

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        def step(on: Array, uniform: Array) -> tuple[Array, Array]:
            on = uniform < jnp.where(on, 1 - 1 / self.burst, self._onset)
            return on, on

        state, on = draws.scan(step, state, draws.uniform())
        return jnp.where(on, self.height + self.spread * draws.normal(1), 0), state

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        if self.spread == 0:
            return TwoPoint(self.n, self.prob, self.height).marginal()
        return NormalSlab(self.n, self.prob, self.height, self.spread, sigma=self.sigma).marginal()
