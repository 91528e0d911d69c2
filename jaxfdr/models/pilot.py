"""A prior of effects that is fitted to the scores of a pilot study."""

import dataclasses
import functools
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import is_null
from jaxfdr.core.spec import checked, derived, real, whole
from jaxfdr.models.evidence import SIZES
from jaxfdr.models.priors import IIDModel, draw_atoms
from jaxfdr.numerics.draws import Draws
from jaxfdr.numerics.mixtures import Mixture

#: Bins of scores: 0.16 wide in the middle, wider out to ±40, and open at both ends.
EDGES = 4 * np.sinh(0.04 * np.arange(-75, 76))
_ATOMS_EACH_SIDE = 48
# The 95% point of an even mixture of chi-squares on 1 and 2 degrees of freedom. The usual 3.84 is too
# small, as the true weights mostly lie on their bound of 0, where noise can only push them up.
_DEVIANCE = 5.14
# The priors that matter are those with the most or least power, in a study that rejects at about this z.
_USUAL_CUTOFF, _STUDY_SIZES = 2.8, 8
_MISFIT_CHANCE = 1e-4
_PILED_UP = 0.25


def _bin_chances(shifts: np.ndarray, df: float) -> np.ndarray:
    """Shaped (bins, shifts). A t-score is (shift + normal) / spread, so average over the spread."""
    spreads, weights = np.ones(1), np.ones(1)
    if df < math.inf:
        z = np.linspace(-7, 7, 141)
        spreads = np.sqrt(special.chdtri(df, special.ndtr(z)) / df)
        weights = special.softmax(-z * z / 2)
    below = special.ndtr(EDGES[:, None, None] * spreads - shifts[:, None]) @ weights
    return np.maximum(np.diff(below, axis=0, prepend=0, append=1), 1e-16)


@functools.lru_cache(maxsize=32)
def _fit(counts: tuple[int, ...], df: float, smallest: float) -> tuple[np.ndarray, np.ndarray, Mixture]:
    """The effects that the prior may hold in standard errors, their chances of each bin, and the fit."""
    reach = np.abs(EDGES[np.flatnonzero(counts)[[0, -1]].clip(1, len(EDGES) - 1) - [1, 0]]).max()
    sizes = np.geomspace(smallest, max(reach, 2 * smallest), _ATOMS_EACH_SIDE)
    shifts = np.concatenate([-sizes[::-1], [0], sizes])
    kernel = _bin_chances(shifts, df)
    return shifts, kernel, Mixture(kernel, np.array(counts, float))


def _counts(name: str, value: Any) -> np.ndarray:
    counts = checks.vector(name, value, "[0, 1e15]")
    if len(counts) != len(EDGES) + 1 or np.any(counts % 1) or not counts.any():
        raise InputError(f"{name} must be the {len(EDGES) + 1} whole numbers that fit_pilot gives.")
    return counts.astype(np.int64)


class FittedPrior(IIDModel):
    """The likeliest prior for a pilot whose scores fell `counts` to a bin. `fit_pilot` makes one.

    The scores had `df` degrees of freedom, and each effect the standard error `unit`. An effect is 0, or at
    least `smallest` in size. The scores tell as much as 1 / `design_effect` as many independent ones.
    `reweighted` puts other weights on the same atoms.
    """

    n: int = whole(SIZES)
    smallest: float = real("(0, 1e6]")
    unit: float = real("(0, 1e6]")
    df: float = real("[1, inf]")
    counts: np.ndarray = checked(_counts)
    design_effect: float = real("[1, inf)", default=1.0, kw_only=True)
    reweighted: Any = checked(checks.optional, checks.vector, "[0, 1]", default=None, kw_only=True)
    _law: Any = derived()

    #: These describe the pilot, so `solve` does not vary them.
    observed_fields: ClassVar = ("smallest", "unit", "df", "counts", "design_effect", "reweighted")

    def __post_init__(self) -> None:
        super().__post_init__()
        shifts, _, mixture = self._fitted()
        weights = mixture.best if self.reweighted is None else self.reweighted
        if len(weights) != len(shifts) or abs(weights.sum() - 1) > 1e-6:
            raise InputError(f"FittedPrior's reweighted must be {len(shifts)} numbers that add up to 1.")
        self._law = shifts * self.unit, weights

    def _fitted(self) -> tuple[np.ndarray, np.ndarray, Mixture]:
        return _fit(tuple(self.counts.tolist()), self.df, self.smallest / self.unit)

    @property
    def atoms(self) -> np.ndarray:
        """The effects that the prior may hold."""
        return self._law[0]

    @property
    def weights(self) -> np.ndarray:
        """The chance of each atom."""
        return self._law[1]

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return draw_atoms(self.atoms, self.weights, draws), state

    def law(self) -> tuple[Array, Array]:
        return jnp.asarray(self.atoms), jnp.asarray(self.weights)

    def count_law(self) -> None:
        """The counts path would compile again for each number of atoms in use, and `solve` tries dozens."""

    def _extremes(self, above: np.ndarray, below: np.ndarray) -> list[np.ndarray]:
        """The weights with the least and greatest ratio, of those that a test at 5% would not reject."""
        mixture = self._fitted()[2]
        return [mixture.extreme(sign * above, below, _DEVIANCE * self.design_effect) for sign in (-1, 1)]

    @property
    def null_share(self) -> tuple[float, float, float]:
        """The share of effects that are 0, and the ends of its 95% interval."""
        null = 1.0 * (self.atoms == 0)
        low, high = (float(null @ each) for each in self._extremes(null, np.ones_like(null)))
        return float(null @ self.weights), low, high

    def require_signal(self) -> None:
        if self._fitted()[2].deviance(1.0 * (self.atoms == 0)) <= _DEVIANCE * self.design_effect:
            raise InputError(
                "The pilot's scores cannot be told from pure noise, so they say nothing of the size of "
                "the effects; plan from a model such as Spikes instead."
            )

    def plausible(self, sides: int = 2) -> list["FittedPrior"]:
        """Priors on the edge of the 95% likelihood region.

        They have the most and fewest nulls, and the most and least power and discoveries in studies of
        several sizes.
        """
        self.require_signal()
        real = 1.0 * ~is_null(self.atoms, sides)
        every, sizes = np.ones_like(real), np.abs(self.atoms)
        found = self._extremes(real, every)
        typical = np.average(sizes, weights=self.weights * sizes)
        for detected in np.geomspace(self.smallest / 2, max(typical, 2 * self.smallest), _STUDY_SIZES):
            power = real * special.ndtr(_USUAL_CUTOFF * (sizes / detected - 1))
            found += self._extremes(power, real) + self._extremes(power, every)
        return [dataclasses.replace(self, reweighted=each.clip(0, 1)) for each in found]

    @property
    def misfits(self) -> bool:
        """Whether the scores reject the fit, by Pearson's test on twenty runs of about equal chance."""
        _, kernel, mixture = self._fitted()
        chances = kernel @ mixture.best
        runs = np.unique(
            (20 * (np.cumsum(chances) - chances / 2)).astype(int).clip(max=19), return_inverse=True
        )[1]
        seen, expected = np.bincount(runs, self.counts), np.bincount(runs, chances) * self.counts.sum()
        statistic = ((seen - expected) ** 2 / np.maximum(expected, 5)).sum() / self.design_effect
        return bool(special.chdtrc(len(seen) - 1, statistic) < _MISFIT_CHANCE)

    def summary(self) -> str:
        """What the fit found, and what it rests on."""
        share, low, high = self.null_share
        said = (
            f"The pilot's {self.counts.sum():,} scores put the share of nulls at {share:.3f} (95% interval "
            f"{low:.3f} to {high:.3f}), if no real effect is smaller than {self.smallest:.3g}. No pilot can "
            "rule out smaller effects, and they would lower the power."
        )
        at_floor = self.weights[np.abs(self.atoms) == np.abs(self.atoms[self.atoms != 0]).min()].sum()
        if at_floor > _PILED_UP * (1 - share) > 0:
            said += (
                f" The fit puts {at_floor / (1 - share):.0%} of the effects at that very limit, "
                "so try a lower value of smallest."
            )
        if self.misfits:
            said += (
                " Warning: no prior fits these scores, so do not trust the result. They may be correlated, "
                "or not follow their null law."
            )
        return said
