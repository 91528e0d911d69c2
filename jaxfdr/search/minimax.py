"""The least-favorable prior of one normal mean, by an interior-point method on a grid of atoms.

Bayes risk is concave in the prior. Any prior bounds the minimax risk from below, and any estimator
from above, by its largest risk less the price of the budget. The barrier keeps both bounds close.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxfdr.search.duality import priced

_STEP = 0.1
_REACH = 9


class Saddle(NamedTuple):
    """A symmetric prior, given by its atoms from 0 up, with its Bayes risk; an estimator with its bound."""

    atoms: np.ndarray
    weights: np.ndarray
    lower: float
    upper: float
    estimator: Callable[[np.ndarray], np.ndarray]


class _Observations:
    """A trapezoid rule in y >= 0, which is exact to rounding for integrands as smooth as these."""

    def __init__(self, largest: float) -> None:
        self.y = np.arange(_STEP / 4, largest + _REACH, _STEP / 2)

    def sides(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each y and of each -y, shaped (means, y)."""
        plus, minus = (np.exp(-((self.y - sign * means[:, None]) ** 2) / 2) for sign in (1, -1))
        scale = _STEP / 2 / np.sqrt(2 * np.pi)
        return plus * scale, minus * scale

    def risk_function(self, means: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Maps an odd estimator's values at `y` to its risk at each of `means`."""
        plus, minus = self.sides(means)
        density, moment = plus + minus, means[:, None] * (plus - minus)
        return lambda estimates: means**2 - 2 * moment @ estimates + density @ estimates**2

    def bayes_risk(self, atoms: np.ndarray, weights: np.ndarray) -> float:
        return float(weights @ self.risk_function(atoms)(posterior_mean(atoms, weights, self.y)))


def posterior_mean(atoms: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The Bayes estimate under the symmetric prior."""
    size = np.abs(y)[..., None]
    logs = np.log(weights) + atoms * size - atoms**2 / 2
    near, mirror = np.exp(logs - logs.max(-1, keepdims=True)), np.exp(-2 * atoms * size)
    return np.sign(y) * (near * (1 - mirror) @ atoms) / (near * (1 + mirror)).sum(-1)


def _barrier_path(observations: _Observations, atoms: np.ndarray, costs: np.ndarray) -> Iterator[np.ndarray]:
    """The best weights whose mean cost is at most 1, as the barrier weakens."""
    plus, minus = observations.sides(atoms)
    density, moment = plus + minus, atoms[:, None] * (plus - minus)
    # The last variable is the part of the budget that is left.
    constraints = np.array([np.append(np.ones_like(costs), 0), np.append(costs, 1)])
    spread = 0.5 / len(atoms) / np.maximum(costs, 1)
    spread[0] += 1 - spread.sum()
    point = np.append(spread, 1 - spread @ costs)
    barrier = observations.bayes_risk(atoms, spread) / len(atoms)
    for _ in range(400):
        weights = point[:-1]
        marginal = weights @ density + 1e-300
        estimates = weights @ moment / marginal
        risks = atoms**2 - 2 * moment @ estimates + density @ estimates**2
        # Newton's step, in relative changes of the variables.
        root = weights[:, None] * (moment - estimates * density) / np.sqrt(marginal)
        curvature = np.pad(2 * root @ root.T, (0, 1)) / barrier + np.eye(len(point))
        slope, scaled = point * np.append(risks - weights @ risks, 0) / barrier + 1, constraints * point
        solved = np.linalg.solve(curvature, np.column_stack([slope, scaled.T]))
        prices = np.linalg.solve(scaled @ solved[:, 1:], scaled @ solved[:, 0])
        change = solved[:, 0] - solved[:, 1:] @ prices
        point = point * (1 + change * min(1, 0.9 / max(-change.min(), 1e-9), 10 / np.abs(change).max()))
        gap = barrier * len(atoms) / (weights @ risks)
        if np.abs(change).max() < (0.5 if gap > 1e-2 else 1e-3):
            if gap < 1e-2:
                yield point[:-1] / point[:-1].sum()
            if gap < 1e-9:
                return
            barrier /= 8
    yield point[:-1] / point[:-1].sum()


def _peaks(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, 1, constant_values=-np.inf)
    return np.flatnonzero((values >= padded[:-2]) & (values > padded[2:]))


def _estimator(atoms: np.ndarray, weights: np.ndarray, bounded: bool) -> Callable[[np.ndarray], np.ndarray]:
    def estimate(y: np.ndarray) -> np.ndarray:
        # Past its last atom a Bayes rule has unbounded risk, so far out it gives way to y itself.
        y = np.asarray(y, float)
        trust = 1 if bounded else np.clip(6 * (1 - np.abs(y) / atoms[-1]) - 1, 0, 1)
        return trust * posterior_mean(atoms, weights, y) + (1 - trust) * y

    return estimate


def solve(
    largest: float, bounded: bool, cost: Callable[[np.ndarray], np.ndarray], scale: float = 1
) -> Saddle:
    """For priors on [-largest, largest] with mean `cost` at most 1.

    Unless `bounded`, the upper bound holds for priors of any support. A `scale` below 1 says that the
    prior may lie as near as that to 0.
    """
    reach = largest if bounded else largest + _REACH
    observations, fine = _Observations(reach), np.linspace(0, reach, max(4000, int(100 * reach)))
    coarse = atoms = np.linspace(0, largest, max(21, int(largest / (_STEP if largest < 20 else 2 * _STEP))))
    if scale < 1:
        fine = np.concatenate([[0], np.geomspace(scale / 100, 1, 2000), fine[fine > 1.005]])
        coarse = atoms = np.union1d(coarse, scale * np.linspace(0, 5, 26))
    risks_at_fine, bounds = observations.risk_function(fine), []
    for width in (0.02, 0.005, 0.002, 0) if bounded else (0.04, 0):
        # A strong barrier gives the safer estimator, and a weak one the better prior.
        for weights in _barrier_path(observations, atoms, cost(atoms)):
            estimator = _estimator(atoms, weights, bounded)
            risks, excess = risks_at_fine(estimator(observations.y)), cost(fine) - 1
            net = priced(risks, np.ones(1), excess)
            # A smooth peak between two points is higher by at most an eighth of its second difference.
            hidden = np.pad(np.abs(np.diff(net[1:], 2)) / 8, (2, 1))
            bounds.append((float(priced(risks + hidden, np.ones(1), excess).max()), estimator))
        prior, peaks = (atoms, weights), fine[_peaks(net)]
        close = (peaks[:, None] + scale * np.linspace(-width, width, 9 if len(peaks) < 16 else 3)).ravel()
        atoms = np.union1d(coarse, close[(close > 0) & (close < largest)].round(9))
    atoms, weights = _tidied(observations, *prior, peaks, cost)
    return Saddle(atoms, weights, observations.bayes_risk(atoms, weights), *min(bounds, key=lambda b: b[0]))


def _tidied(
    observations: _Observations,
    atoms: np.ndarray,
    weights: np.ndarray,
    peaks: np.ndarray,
    cost: Callable[..., np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Drops the barrier's dust, and merges the grid's atoms around each peak if that costs no risk."""

    def within_budget(atoms: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = weights / weights.sum() / max(1, weights @ cost(atoms) / weights.sum())
        if weights.sum() < 1 - 1e-15 and atoms[0] == 0:
            weights[0] += 1 - weights.sum()
        return atoms, weights

    kept = weights > 1e-7 * weights[1:].max()
    plain = within_budget(atoms[kept], weights[kept])
    cluster = np.unique(
        np.where(plain[0] > 0, np.abs(plain[0][:, None] - peaks).argmin(1), 0), return_inverse=True
    )[1]
    masses = np.bincount(cluster, plain[1])
    centres = (np.bincount(cluster, plain[0] * plain[1]) / masses).round(9).clip(max=atoms[-1])
    large = masses > 1e-6 * masses[centres > 0].max(initial=0)
    merged = within_budget(np.where(centres < 0.02 * min(1, atoms[-1]), 0, centres)[large], masses[large])
    return (
        merged if observations.bayes_risk(*merged) > (1 - 2e-6) * observations.bayes_risk(*plain) else plain
    )
