"""Groups of like tests, which share a few common factors."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked
from jaxfdr.models.base import HEIGHTS, Model
from jaxfdr.models.evidence import SIZES, MeanLaw, Signals
from jaxfdr.models.groups import MOST_COUNTED_GROUPS, CountLaw, GroupLaw
from jaxfdr.models.noise import GroupFactors, Independent
from jaxfdr.numerics.draws import Draws
from jaxfdr.numerics.elementary import group_of

MOST_GROUPS = 10_000


def _sizes(name: str, value: Any) -> np.ndarray:
    sizes = checks.vector(name, value, "[0, 1e15]")
    if np.any(sizes % 1) or len(sizes) > MOST_GROUPS:
        raise InputError(f"{name} must be up to {MOST_GROUPS:,} whole numbers.")
    checks.whole(f"The sum of {name}", sizes.sum(), SIZES)
    return sizes.astype(np.int64)


def _loadings(name: str, value: Any) -> np.ndarray | None:
    table = None if value is None else checks.matrix(name, value, "[-1, 1]")
    return table if table is None or table.shape[1] > 1 else table[:, 0]


class Groups(Model):
    """`sizes[g]` tests in a row are means[g] + loadings[g] × Z + noise of their own, of variance 1 in all.

    Z is one N(0, 1) factor for the whole replicate. For several factors, give each group a row of loadings.
    """

    sizes: np.ndarray = checked(_sizes)
    means: np.ndarray = checked(checks.vector, HEIGHTS)
    loadings: Any = checked(_loadings, default=None)

    mean_law: ClassVar = MeanLaw.GROUPS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loadings is None:
            self.loadings = np.zeros(len(self.sizes))
        if not len(self.sizes) == len(self.means) == len(self.loadings):
            lengths = f"{len(self.sizes)}, {len(self.means)} and {len(self.loadings)}"
            raise InputError(f"Groups needs as many sizes, means and loadings, not {lengths}.")
        if isinstance(self.noise, GroupFactors):  # from a model of which this is an altered copy
            self.noise = Independent()
        table: Any = jnp.asarray(self.loadings) if checks.is_traced(self.loadings) else self.loadings
        if checks.is_traced(table) or table.any():
            if not isinstance(self.noise, Independent):
                raise InputError("Groups takes its dependence from loadings or from noise, not from both.")
            self.noise = GroupFactors(table.reshape(len(self.sizes), -1), self.sizes)

    def _implied_fields(self) -> tuple[str, ...]:
        return ("noise",) if isinstance(self.noise, GroupFactors) else ("loadings",)

    @property
    def n(self) -> Any:
        total = self.sizes.sum()
        return total if checks.is_traced(total) else int(total)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return jnp.asarray(self.means)[group_of(self.sizes, draws.positions)], state

    def is_shared(self) -> bool:
        return True

    def group_law(self) -> GroupLaw:
        return GroupLaw.of_means(jnp.asarray(self.means) / self.sigma)._replace(
            counts=jnp.asarray(self.sizes, float)
        )

    def law_in_order(self, n: int) -> GroupLaw:
        return GroupLaw.of_means(jnp.asarray(self.means)[group_of(self.sizes, jnp.arange(n))] / self.sigma)

    def marginal(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means, self.sizes.astype(float)

    def signals(self) -> Signals | None:
        if not self.noise_law.exchangeable:
            return None
        order = np.argsort(self.means == 0, kind="stable")
        source = dataclasses.replace(self, sizes=self.sizes[order], means=self.means[order])
        return Signals(source, int(self.sizes[self.means != 0].sum()))

    def factor_loadings(self) -> Any:
        if isinstance(self.noise, GroupFactors) and self.noise.has_one_factor:
            return self.noise.loadings[:, 0]
        return super().factor_loadings()

    def count_law(self) -> CountLaw | None:
        is_loaded = isinstance(self.noise, GroupFactors)
        is_small = len(self.sizes) <= MOST_COUNTED_GROUPS and self.loadings.size <= 2 * len(self.sizes)
        if not self.sizes.all() and is_small and (is_loaded or self.noise_law.is_standard):
            # Empty groups keep their rows, so that models of one length share their compiled code.
            loadings = self.loadings.reshape(len(self.sizes), -1)[:, : None if is_loaded else 0]
            return CountLaw(self.sizes.astype(float), self.means / self.sigma, loadings)
        if not isinstance(self.noise, GroupFactors):
            return super().count_law()
        return CountLaw.of(self.sizes, self.means / self.sigma, self.noise.loadings)
