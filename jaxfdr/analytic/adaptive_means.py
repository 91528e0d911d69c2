"""The process behind a boundary point of a feasible set, as a model for `simulate`."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.following import follow
from jaxfdr.analytic.refine import Refined, refine
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked, derived, real, whole, with_array_leaves
from jaxfdr.models.evidence import Evidence, EvidenceModel
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import NOISE_PART, Draws
from jaxfdr.procedures.investing import AlphaInvesting

_SPLITS = (1, 2, 4, 8, 16, 32, 64)
_MOST_BINS = 1 << 18
_MOST_BIN_STEPS = 1 << 27


def read_direction(name: str, value: Any) -> np.ndarray:
    """A pair (a, b)."""
    direction = checks.vector(name, value, "[-1e12, 1e12]")
    if len(direction) != 2 or not direction.any():
        raise InputError(f"{name} must be two numbers that are not both 0.")
    return direction


def _borders(nodes: np.ndarray) -> np.ndarray:
    """The wealths at which the nearest node changes."""
    return np.exp(np.interp(np.arange(1, len(nodes)) - 0.5, np.arange(len(nodes)), np.log(nodes)))


class AdaptiveMeans(EvidenceModel):
    """Watches the wealth of `against`, and picks each mean to maximise a X + b Y for `direction` = (a, b).

    Y is that rule's risk, and X is that of `versus` or the oracle. `grid` is the number of wealths.
    With the chance `share`, a whole replicate follows the direction `mixed_with` instead.
    """

    n: int = whole("[1, 1e5]")
    against: AlphaInvesting
    direction: np.ndarray = checked(read_direction)
    versus: Any = eqx.field(default=None, kw_only=True)
    measure: str = eqx.field(default="risk", kw_only=True, static=True)
    signs: str = eqx.field(default="both", kw_only=True, static=True)
    grid: int = whole("[32, 4096]", default=128, kw_only=True)
    mixed_with: Any = checked(checks.optional, read_direction, default=None, kw_only=True)
    share: float = real("[0, 1]", default=0.0, kw_only=True)
    _means: Any = derived()
    _wealths: Any = derived()
    _borders: Any = derived()

    has_loss: ClassVar[bool] = True
    is_additive: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share and self.mixed_with is None:
            raise InputError("AdaptiveMeans's share needs a second direction, mixed_with.")
        directions = [each for each in (self.direction, self.mixed_with) if each is not None]
        with jax.enable_x64(True):
            adversary = self._adversary()
            adversary.require_bounded("The feasible set in that direction", *directions)
            size = checks.choice("grid", self.grid, adversary.sizes)
            self._means = np.stack([adversary.policy(each, size) for each in directions])
            bellman = adversary.bellman(size)
        grids = [side for side in (bellman.rival, bellman.rule) if isinstance(side, WealthGrid)]
        self._wealths = [np.asarray(grid.wealth) for grid in grids]
        self._borders = [_borders(nodes) for nodes in self._wealths]

    def _adversary(self) -> Adversary:
        return Adversary(self.against, self.n, self.versus, self.measure, self.signs)

    def reached(self, tolerance: float, slide: float = 0) -> Refined:
        """The (X, Y) that a simulation of this process averages, to a `tolerance` relative to 1 + each.

        At right angles to `direction`, it may also be off by as much as `slide`.
        """
        rules = with_array_leaves(self.watched)
        most = min(_MOST_BINS, _MOST_BIN_STEPS // self.n)
        splits = [each for each in _SPLITS if (each * self.grid) ** len(rules) <= most]
        normal = self.direction / np.linalg.norm(self.direction)

        def evaluate(splits: int) -> np.ndarray:
            points = [follow(bellman, rules, self._wealths, splits, policy) for policy in self._means]
            point = points[0] + self.share * (points[-1] - points[0])
            return np.append(point, normal @ point)

        def allowed(found: np.ndarray) -> np.ndarray:
            each = tolerance * (1 + found[:2])
            return np.append(np.maximum(each, slide * np.abs(normal[::-1])), np.abs(normal) @ each)

        with jax.enable_x64(True):
            bellman = self._adversary().bellman(self.grid)
            refined = refine(evaluate, splits if len(splits) > 2 else (1, 2, 3), allowed)
        return refined._replace(values=refined.values[:2], errors=refined.errors[:2])

    @property
    def watched(self) -> list[AlphaInvesting]:
        """The rules whose wealths the process follows."""
        return [self.versus, self.against][-len(self._wealths) :]

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """The wealths of `against`, and the mean by test and wealth. A second rule is held at its w0."""
        rival = np.abs(self._wealths[0] - self.versus.w0).argmin() if len(self._wealths) == 2 else 0
        return self._wealths[-1], self._means[0, :, rival]

    def mean_at(self, test: Any, wealths: list[Any], part: Any = 0) -> Any:
        """The mean at the nodes nearest to the wealths of the `watched` rules. `part` 1 is `mixed_with`."""
        xp = jnp if checks.is_traced(wealths) else np
        nearest = list(map(xp.searchsorted, self._borders, wealths))
        rival = nearest[0] if len(nearest) == 2 else 0
        return xp.asarray(self._means)[part, xp.minimum(test, self.n - 1), rival, nearest[-1]]

    def first_state(self, draws: Draws) -> tuple[Array, list[Array]]:
        part = (draws.covering(1).uniform()[0] < self.share).astype(jnp.int32)
        return part, [jnp.full(draws.lanes, rule.init()) for rule in self.watched]

    def observe(self, draws: Draws, state: Any) -> tuple[Evidence, Any]:
        noise = draws.part(NOISE_PART).normal()
        part, wealths = state

        def step(wealths: list[Array], test: tuple[Array, Array]) -> tuple[list[Array], Array]:
            position, error = test
            mean = self.mean_at(position, wealths, part)
            pvalue = gaussian.fast_pvalue(mean + error, self.against.sides)
            after = [rule.step(wealth, pvalue)[0] for rule, wealth in zip(self.watched, wealths, strict=True)]
            return after, mean

        wealths, means = draws.scan(step, wealths, (draws.positions[:, 0], noise))
        return Evidence(None, means, noise), (part, wealths)
