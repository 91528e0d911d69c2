"""The process behind a boundary point of a feasible set, as a model for `simulate`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks, gaussian
from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.base import Model
from jaxfdr.models.noise import Independent
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.spec import checked, derived, whole


def read_direction(name: str, value: Any) -> np.ndarray:
    """A pair (a, b)."""
    direction = checks.vector(name, value, "[-1e12, 1e12]")
    if len(direction) != 2 or not direction.any():
        raise InputError(f"{name} must be two numbers that are not both 0.")
    return direction


class AdaptiveMeans(Model):
    """Watches the wealth of `against`, and picks each mean to maximise a X + b Y for `direction` = (a, b).

    Y is that rule's risk, and X is that of `versus` or the oracle. `grid` is the number of wealths.
    """

    n: int = whole("[1, 1e5]")
    against: AlphaInvesting
    direction: np.ndarray = checked(read_direction)
    versus: Any = eqx.field(default=None, kw_only=True)
    measure: str = eqx.field(default="risk", kw_only=True, static=True)
    grid: int = whole("[32, 4096]", default=128, kw_only=True)
    _means: Any = derived()
    _wealths: Any = derived()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigma != 1 or type(self.noise) is not Independent:
            raise InputError("AdaptiveMeans is worked out for independent noise with sigma = 1.")
        with jax.enable_x64(True):
            adversary = Adversary(self.against, self.n, self.versus, self.measure)
            self._means = adversary.policy(self.direction, checks.choice("grid", self.grid, adversary.sizes))
            contest = adversary.contest(self.grid)
        grids = [side for side in (contest.rival, contest.rule) if isinstance(side, WealthGrid)]
        self._wealths = [np.asarray(grid.wealth) for grid in grids]

    @property
    def watched(self) -> list[AlphaInvesting]:
        """The rules whose wealths the process follows."""
        return [self.versus, self.against][-len(self._wealths) :]

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """The wealths of `against`, and the mean by test and wealth. A second rule is held at its w0."""
        rival = np.abs(self._wealths[0] - self.versus.w0).argmin() if len(self._wealths) == 2 else 0
        return self._wealths[-1], self._means[:, rival]

    def mean_at(self, test: Any, wealths: list[Any]) -> Any:
        """The mean at the nodes nearest to the wealths of the `watched` rules."""
        xp = jnp if checks.is_traced(wealths) else np
        borders = [xp.sqrt(nodes[1:]) * xp.sqrt(nodes[:-1]) for nodes in self._wealths]
        nearest = list(map(xp.searchsorted, borders, wealths))
        rival = nearest[0] if len(nearest) == 2 else 0
        return xp.asarray(self._means)[xp.minimum(test, self.n - 1), rival, nearest[-1]]

    def init(self, draws: Draws) -> list[Array]:
        return [jnp.full(draws.lanes, rule.init()) for rule in self.watched]

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        raise TypeError("AdaptiveMeans responds to the noise, so it has no draw of its own.")

    def respond(self, draws: Draws, noise: Array, state: list[Array]) -> tuple[Array, list[Array]]:
        def step(wealths: list[Array], test: tuple[Array, Array]) -> tuple[list[Array], Array]:
            position, error = test
            mean = self.mean_at(position, wealths)
            pvalue = gaussian.fast_pvalue(mean + error, self.against.sides)
            after = [rule.step(wealth, pvalue)[0] for rule, wealth in zip(self.watched, wealths, strict=True)]
            return after, mean

        state, means = draws.scan(step, state, (draws.positions[:, 0], noise))
        return means, state
