"""The normal-means model, y = mean + sigma × noise, as one producer of evidence."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.spec import checked, real
from jaxfdr.models.evidence import Evidence, EvidenceModel, MeanLaw, NoiseLaw
from jaxfdr.models.groups import CountLaw
from jaxfdr.models.noise import Independent, Noise, require_noise
from jaxfdr.numerics.draws import MEAN_PART, NOISE_PART, Draws

# With sigma's range, this keeps every squared error inside float32.
HEIGHTS = "[-1e9, 1e9]"
SIGMAS = "[1e-9, 1e9]"


class Model(EvidenceModel):
    """The means of n tests. A subclass declares the field `n` and defines `draw`."""

    noise: Noise = checked(require_noise, default=Independent(), kw_only=True)
    sigma: float = real(SIGMAS, default=1.0, kw_only=True)

    has_loss: ClassVar[bool] = True
    is_additive: ClassVar[bool] = True
    sealed: ClassVar = dict.fromkeys(
        ("first_state", "observe", "null_law"), "subclass EvidenceModel for other tests"
    )

    def __check_init__(self) -> None:
        if not checks.is_traced(self.n):
            self.noise.require_size(self.n)

    @property
    def noise_law(self) -> NoiseLaw:
        return self.noise.law

    def factor_loadings(self) -> Any:
        return self.noise.equal_loading

    def factor_weights(self) -> np.ndarray:
        return self.noise.factor_weights(self.n)

    def count_law(self) -> CountLaw | None:
        loadings = self.noise.common_loadings
        if loadings is None or self.mean_law is MeanLaw.NONE:
            return None
        if (loadings == loadings[:1]).all():
            marginal = (
                self.signals() and self.marginal()
            )  # a law that stands for a continuous one has no signals
            is_iid = self.mean_law is MeanLaw.IID
            return marginal and CountLaw.of(marginal[1], marginal[0] / self.sigma, loadings[:1], is_iid)
        if not self.is_shared():
            return None
        law: Any = self.law_in_order(self.n)
        return CountLaw.of(np.ones(self.n), np.asarray(law.atoms)[:, 0], loadings)

    def init(self, draws: Draws) -> Any:
        """The state of the means before the first tile."""
        return ()

    @abstractmethod
    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        """A tile of means, which must broadcast to (rows, lanes), and the next state."""

    def first_state(self, draws: Draws) -> tuple[Any, Any]:
        return self.init(draws.part(MEAN_PART)), self.noise.init(draws.part(NOISE_PART))

    def first_state_given(self, factors: Array, draws: Draws) -> tuple[Any, Any]:
        """The same for noise whose whole state is its common factors."""
        return self.init(draws.part(MEAN_PART)), factors.astype(jnp.float32)

    def observe(self, draws: Draws, state: tuple[Any, Any]) -> tuple[Evidence, tuple[Any, Any]]:
        means, mean_state = self.draw(draws.part(MEAN_PART), state[0])
        noise, noise_state = self.noise.draw(draws.part(NOISE_PART), state[1])
        return Evidence(None, jnp.asarray(means, float) * (1 / self.sigma), noise), (mean_state, noise_state)
