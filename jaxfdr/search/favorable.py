"""`least_favorable`, and its result."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.models.base import SIZES
from jaxfdr.models.priors import Prior, TwoPoint
from jaxfdr.models.sets import Box, L0Ball, LpBall
from jaxfdr.results import Result, Row, bracketed
from jaxfdr.search import minimax

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        return self.model.atoms

    @property
    def weights(self) -> np.ndarray:
        return self.model.weights

    @property
    def gap(self) -> float:
        return self.rows[0].high - self.rows[0].low

    def to_dict(self) -> dict[str, Any]:
        limit = self.asymptotic_prior and repr(self.asymptotic_prior)
        parts = {"atoms": self.atoms.tolist(), "weights": self.weights.tolist(), "gap": self.gap}
        return super().to_dict() | parts | {"asymptotic_prior": limit}

    def plot(self) -> "Figure":
        """The prior beside the minimax estimator."""
        from jaxfdr.plots.worst import plot_least_favorable

        return plot_least_favorable(self)

    def __repr__(self) -> str:
        pairs = [(atom, weight) for atom, weight in zip(self.atoms, self.weights, strict=True) if atom >= 0]
        listed = [
            f"{weight:.4g} at {'±' * bool(atom)}{atom:.4f}" + " each" * bool(atom)
            for atom, weight in pairs[:6]
        ]
        lines = [super().__repr__(), "", "Prior: " + ", ".join(listed) + ", ..." * (len(pairs) > 6)]
        return "\n".join(
            lines + [f"Sparse limit: {self.asymptotic_prior}"] * (self.asymptotic_prior is not None)
        )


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
    if share is not None or isinstance(within, L0Ball):
        power, budget = (
            0.0,
            checks.real("share", share if within is None else within.budget(size), "[1e-15, 1)"),
        )
        saddle = minimax.solve(_reach(budget), False, lambda means: (means > 0) / budget)
    elif isinstance(within, LpBall):
        power, eta = checks.real("p", within.p, "(0, 4]"), checks.real("eta", within.eta, "(0, 5]")
        # From p = 2 on, the budget goes furthest when every mean gets a little.
        scale = min(1, checks.real("eta", eta, "[1e-4, 5]")) if power >= 2 else 1
        budget = checks.real("eta^p", eta**power, "[1e-15, inf)")
        saddle = minimax.solve(_reach(min(budget, 0.9)), False, lambda means: means**power / budget, scale)
    else:
        box = checks.instance("within", within, Box, "a Box, an L0Ball or an LpBall")
        power, budget = 0.0, 1.0
        saddle = minimax.solve(checks.real("bound", box.bound, "[0.001, 40]"), True, np.zeros_like)

    labels = repr(within) if within is not None else f"A share {share:g} of non-zero means", "minimax"
    rows = [
        Row(
            *labels,
            "risk",
            size * saddle.lower,
            0.0,
            size * saddle.lower,
            size * max(saddle.upper, saddle.lower),
        )
    ]
    limit = None
    if budget < 1 and power < 2:
        height = math.sqrt(-2 * math.log(budget))
        limit = TwoPoint(size, min(1, budget / height**power), height)
        rows.append(bracketed(*labels, "asymptotic_risk", size * budget * height ** (2 - power), 0))
    atoms, index = np.unique(np.append(saddle.atoms, 0 - saddle.atoms), return_inverse=True)
    prior = Prior(size, atoms, np.bincount(index, np.tile(saddle.weights / 2, 2)).clip(max=1))
    note = f"n = {size:,}; low is the prior's Bayes risk, and high the estimator's bound."
    note += f" The gap is {rows[0].high - rows[0].low:.2g}."
    return LeastFavorable(tuple(rows), note, prior, saddle.estimator, limit)


def _reach(budget: float) -> float:
    """How far the atoms must go. The sparser the prior, the faster its weights fall."""
    return min(60.0, 26 + 24 / math.sqrt(-math.log(budget)))
