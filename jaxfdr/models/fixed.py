"""Models whose means are the same in every replicate, up to their order."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Keyword, checked, real, whole
from jaxfdr.models.base import HEIGHTS, Model
from jaxfdr.models.evidence import SIZES, MeanLaw, Signals
from jaxfdr.models.groups import GroupLaw
from jaxfdr.numerics.draws import Draws


def _placement(name: str, value: Any) -> Keyword | np.ndarray:
    if isinstance(value, str):
        return Keyword(checks.choice("placement", value, ("random", "first", "last")))
    positions = checks.vector(name, value, "[0, 1e15]", empty=True)
    if np.any(positions % 1) or len(np.unique(positions)) < len(positions):
        raise InputError(f"{name} must hold distinct whole numbers.")
    return np.sort(positions).astype(np.int64)


class Spikes(Model):
    """`count` means equal to `height` among n, and the rest 0.

    `at` is "random" (afresh in each replicate), "first", "last", or positions counted from 0.
    """

    n: int = whole(SIZES)
    count: int = whole("[0, 1e15]")
    height: float = real(HEIGHTS)
    at: Any = checked(_placement, default=Keyword("random"), kw_only=True)

    mean_law: ClassVar = MeanLaw.GROUPS

    def __check_init__(self) -> None:
        if checks.is_traced((self.n, self.count, self.at)):
            return
        if self.count > self.n:
            raise InputError(f"Spikes's count ({self.count}) cannot exceed n ({self.n}).")
        if not isinstance(self.at, Keyword) and (len(self.at) != self.count or np.any(self.at >= self.n)):
            raise InputError(f"Spikes's at must list count ({self.count}) positions below n ({self.n}).")

    def init(self, draws: Draws) -> Array:
        return jnp.full(draws.lanes, self.count, jnp.float64)

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        if self.is_shared():
            return jnp.where(self.is_spike(draws.positions), self.height, 0), state

        # Choosing each test with probability (spikes left) / (tests left) makes all subsets equally likely.
        def choose(spikes_left: Array, lot: Array) -> tuple[Array, Array]:
            chosen = lot < spikes_left
            return jnp.where(chosen, spikes_left - 1, spikes_left), jnp.where(chosen, self.height, 0)

        tests_left = (self.n - draws.positions).astype(jnp.float64)
        state, means = draws.scan(choose, state, draws.uniform() * tests_left)
        return means, state

    def is_shared(self) -> bool:
        return not (isinstance(self.at, Keyword) and self.at == "random")

    def is_spike(self, positions: Array) -> Array:
        """Whether each position holds a spike, for any placement but "random"."""
        if not isinstance(self.at, Keyword):
            at = jnp.append(self.at, self.n)
            return at[jnp.searchsorted(at, positions)] == positions
        return positions < self.count if self.at == "first" else positions >= self.n - self.count

    def group_law(self) -> GroupLaw:
        return GroupLaw.of_spikes(self.n, self.count, self.height / self.sigma)

    def law_in_order(self, n: int) -> GroupLaw:
        # Spikes placed at random have an order only if they fill no test or every test.
        spikes = self.is_spike(jnp.arange(n)) if self.is_shared() else jnp.arange(n) < self.count
        return GroupLaw.of_means(jnp.where(spikes, self.height / self.sigma, 0))

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([0.0, self.height]), np.array([self.n - self.count, self.count], float)

    def signals(self) -> Signals:
        return Signals(dataclasses.replace(self, at="first"), self.count, height=self.height)


class Means(Model):
    """The given means, in the given order."""

    values: np.ndarray = checked(checks.vector, HEIGHTS)

    mean_law: ClassVar = MeanLaw.GROUPS

    @property
    def n(self) -> int:
        return len(self.values)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        whole_tiles = jnp.pad(self.values, (0, -self.n % draws.rows))
        return lax.dynamic_slice_in_dim(whole_tiles, draws.start, draws.rows)[:, None], state

    def is_shared(self) -> bool:
        return True

    def group_law(self) -> GroupLaw:
        return GroupLaw.of_means(jnp.asarray(self.values) / self.sigma)

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, np.ones(self.n)

    def signals(self) -> Signals:
        non_zero = self.values[self.values != 0]
        leading = np.pad(non_zero, (0, self.n - len(non_zero)))
        return Signals(dataclasses.replace(self, values=leading), len(non_zero))
