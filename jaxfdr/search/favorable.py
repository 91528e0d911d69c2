"""`least_favorable`, and its result."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.results import Result, Row, bracketed
from jaxfdr.models.evidence import SIZES
from jaxfdr.models.priors import Prior, TwoPoint
from jaxfdr.models.sets import Box, L0Ball, LpBall
from jaxfdr.search import minimax

_SHOWN_ATOMS = 6


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class LeastFavorable(Result):
    """A prior whose Bayes risk is `low`, and an `estimator` whose risk in the set is at most `high`.

    `gap` is their difference. `asymptotic_prior` is the two-point prior of the sparse limit, if there is one.
    """

    model: Prior
    estimator: Callable[[Any], np.ndarray]
    asymptotic_prior: TwoPoint | None

    @property
    def atoms(self) -> np.ndarray:
        """The values that a mean can take under the prior."""
        return self.model.atoms

    @property
    def weights(self) -> np.ndarray:
        """The chance of each atom."""
        return self.model.weights

    @property
    def gap(self) -> float:
        """The width of the bracket on the minimax risk."""
        return self.rows[0].high - self.rows[0].low

    def to_dict(self) -> dict[str, Any]:
        limit = self.asymptotic_prior and repr(self.asymptotic_prior)
        parts = {"atoms": self.atoms.tolist(), "weights": self.weights.tolist(), "gap": self.gap}
        return super().to_dict() | parts | {"asymptotic_prior": limit}

    def __repr__(self) -> str:
        pairs = [(atom, weight) for atom, weight in zip(self.atoms, self.weights, strict=True) if atom >= 0]
        listed = [
            f"{weight:.4g} at ±{atom:.4f} each" if atom else f"{weight:.4g} at {atom:.4f}"
            for atom, weight in pairs[:_SHOWN_ATOMS]
        ]
        if len(pairs) > _SHOWN_ATOMS:
            listed.append("...")
        lines = [super().__repr__(), "", "Prior: " + ", ".join(listed)]
        if self.asymptotic_prior is not None:
            lines.append(f"Sparse limit: {self.asymptotic_prior}")
        return "\n".join(lines)


class _Moment(NamedTuple):
    """The bound E|mean|^power <= budget. At power 0 it bounds the share of non-zero means."""

    power: float
    budget: float

    def cost(self, means: np.ndarray) -> np.ndarray:
        return (means**self.power if self.power else means > 0) / self.budget

    @property
    def is_sparse(self) -> bool:
        return self.budget < 1 and self.power < 2


def _reach(budget: float) -> float:
    """How far the atoms must go. The sparser the prior, the faster its weights fall."""
    return min(60.0, 26 + 24 / math.sqrt(-math.log(budget)))


def _solve(within: Any, share: float | None, n: int) -> tuple[minimax.Saddle, _Moment | None]:
    """The saddle point for one mean, and the bound that the set puts on a moment, if it does."""
    if share is not None or isinstance(within, L0Ball):
        moment = _Moment(
            0.0, checks.real("share", share if within is None else within.budget(n), "[1e-15, 1)")
        )
        return minimax.solve(_reach(moment.budget), moment.cost, bounded=False), moment
    if isinstance(within, LpBall):
        power = checks.real("p", within.p, "(0, 4]")
        eta = checks.real("eta", within.eta, "(0, 5]")
        # From p = 2 on, the budget goes furthest when every mean gets a little.
        scale = min(1, checks.real("eta", eta, "[1e-4, 5]")) if power >= 2 else 1
        moment = _Moment(power, checks.real("eta^p", eta**power, "[1e-15, inf)"))
        return minimax.solve(_reach(min(moment.budget, 0.9)), moment.cost, bounded=False, scale=scale), moment
    box = checks.instance("within", within, Box, "a Box, an L0Ball or an LpBall")
    return minimax.solve(checks.real("bound", box.bound, "[0.001, 40]"), np.zeros_like, bounded=True), None


def _both_signs(saddle: minimax.Saddle, n: int) -> Prior:
    # Subtracting from 0 leaves no negative zero.
    atoms, index = np.unique(np.append(saddle.atoms, 0 - saddle.atoms), return_inverse=True)
    return Prior(n, atoms, np.bincount(index, np.tile(saddle.weights / 2, 2)).clip(max=1))


def least_favorable(
    within: Box | L0Ball | LpBall | None = None, *, share: float | None = None, n: float = 1
) -> LeastFavorable:
    """The prior with the largest Bayes risk for n normal means, which is the minimax risk.

    Give a `Box`, an `LpBall` for the bound E|mean|^p <= eta^p, or the `share` of means that may be
    non-zero. `L0Ball(count)` is the share count / n.
    """
    size = checks.whole("n", n, SIZES)
    if (within is None) == (share is None):
        raise InputError("Give either a set or a share of non-zero means.")
    if isinstance(within, L0Ball) and within.count >= size:
        raise InputError(f"L0Ball's count ({within.count}) needs a larger n than {size}; give n, or a share.")
    saddle, moment = _solve(within, share, size)
    label = repr(within) if within is not None else f"A share {share:g} of non-zero means"
    low = size * saddle.lower
    high = size * max(saddle.upper, saddle.lower)
    rows = [Row(label, "minimax", "risk", low, 0.0, low, high, "computed; lower bound on the minimax risk")]
    limit = None
    if moment is not None and moment.is_sparse:
        # In the sparse limit the budget all goes on spikes that are just too low to be found.
        power, budget = moment
        height = math.sqrt(-2 * math.log(budget))
        limit = TwoPoint(size, min(1, budget / height**power), height)
        formula = bracketed(label, "minimax", "asymptotic_risk", size * budget * height ** (2 - power), 0)
        rows.append(formula.qualified("asymptotic formula"))
    note = f"n = {size:,}; low is the prior's Bayes risk, and high the estimator's bound."
    note += f" The gap is {high - low:.2g}."
    return LeastFavorable(tuple(rows), note, _both_signs(saddle, size), saddle.estimator, limit)
