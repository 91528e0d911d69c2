"""The least-favorable prior of one normal mean, by an interior-point method on a grid of atoms.

Bayes risk is concave in the prior. Any prior bounds the minimax risk from below, and any estimator
from above, by its largest risk less the price of the budget. The barrier keeps both bounds close.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_STEP = 0.1  # between atoms
_Y_STEP = _STEP / 2
_REACH = 9  # how far an observation can be from its mean
_MOST_NEWTON_STEPS = 400
# The relative gap that the barrier leaves: where the weights first serve, and where they are final.
_USABLE_GAP, _LAST_GAP = 1e-2, 1e-9

_Function = Callable[[np.ndarray], np.ndarray]


class Saddle(NamedTuple):
    """A symmetric prior, given by its atoms from 0 up, with its Bayes risk; an estimator with its bound."""

    atoms: np.ndarray
    weights: np.ndarray
    lower: float
    upper: float
    estimator: _Function


class _Prior(NamedTuple):
    """Symmetric: each atom's weight is shared with its negative."""

    atoms: np.ndarray
    weights: np.ndarray


class _Kernel(NamedTuple):
    """For each mean and y >= 0: the chance of ±y, and the mean times the chance of y less that of -y."""

    means: np.ndarray
    density: np.ndarray
    moment: np.ndarray

    def risks(self, estimates: np.ndarray) -> np.ndarray:
        """At each mean, the risk of the odd estimator with these values at y."""
        return self.means**2 - 2 * (self.moment @ estimates) + self.density @ estimates**2


def _kernel(means: np.ndarray, y: np.ndarray) -> _Kernel:
    """By a trapezoid rule on the grid y, which is exact to rounding for integrands as smooth as these."""
    scale = _Y_STEP / np.sqrt(2 * np.pi)
    plus, minus = (np.exp(-((y - sign * means[:, None]) ** 2) / 2) * scale for sign in (1, -1))
    return _Kernel(means, plus + minus, means[:, None] * (plus - minus))


def _bayes_risk(prior: _Prior, y: np.ndarray) -> float:
    return float(prior.weights @ _kernel(prior.atoms, y).risks(_posterior_mean(prior, y)))


def _posterior_mean(prior: _Prior, y: np.ndarray) -> np.ndarray:
    atoms, weights = prior
    size = np.abs(y)[..., None]
    logs = np.log(weights) + atoms * size - atoms**2 / 2
    near = np.exp(logs - logs.max(-1, keepdims=True))
    mirror = np.exp(-2 * atoms * size)  # the odds of an atom's negative
    return np.sign(y) * (near * (1 - mirror) @ atoms) / (near * (1 + mirror)).sum(-1)


def _newton_step(
    kernel: _Kernel, constraints: np.ndarray, point: np.ndarray, barrier: float
) -> tuple[np.ndarray, float]:
    """The relative change of each variable that keeps `constraints @ point`, and the Bayes risk before it.

    It maximises Bayes risk / barrier + Σ log(point). The slope of the Bayes risk in a weight is the Bayes
    rule's risk at that atom, and its curvature is -2 root rootᵀ.
    """
    weights = point[:-1]
    marginal = weights @ kernel.density + 1e-300
    estimates = weights @ kernel.moment / marginal
    risks = kernel.risks(estimates)
    root = weights[:, None] * (kernel.moment - estimates * kernel.density) / np.sqrt(marginal)
    curvature = np.pad(2 * root @ root.T, (0, 1)) / barrier + np.eye(len(point))
    slope = point * np.append(risks - weights @ risks, 0) / barrier + 1
    scaled = constraints * point
    solved = np.linalg.solve(curvature, np.column_stack([slope, scaled.T]))
    prices = np.linalg.solve(scaled @ solved[:, 1:], scaled @ solved[:, 0])
    return solved[:, 0] - solved[:, 1:] @ prices, weights @ risks


def _barrier_path(y: np.ndarray, atoms: np.ndarray, costs: np.ndarray) -> Iterator[_Prior]:
    """The best prior whose mean cost is at most 1, as the barrier weakens."""
    kernel = _kernel(atoms, y)
    # The last variable is the part of the budget that is left.
    constraints = np.array([np.append(np.ones_like(costs), 0), np.append(costs, 1)])
    spread = 0.5 / len(atoms) / np.maximum(costs, 1)
    spread[0] += 1 - spread.sum()
    point = np.append(spread, 1 - spread @ costs)
    barrier = _bayes_risk(_Prior(atoms, spread), y) / len(atoms)
    for _ in range(_MOST_NEWTON_STEPS):
        change, risk = _newton_step(kernel, constraints, point, barrier)
        # Damped, so that no variable falls by over 90% or gains over ten times itself.
        point = point * (1 + change * min(1, 0.9 / max(-change.min(), 1e-9), 10 / np.abs(change).max()))
        gap = barrier * len(atoms) / risk
        if np.abs(change).max() < (0.5 if gap > _USABLE_GAP else 1e-3):
            if gap < _LAST_GAP:
                break
            if gap < _USABLE_GAP:
                yield _Prior(atoms, point[:-1] / point[:-1].sum())
            barrier /= 8
    yield _Prior(atoms, point[:-1] / point[:-1].sum())


def priced(above: np.ndarray, below: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """(above - price × excess) / below, at the price that makes its largest value least.

    No prior with E excess <= 0 has E above / E below past that largest value, whatever the price.
    """
    # Bisection in the log price: it is too low while the largest value overspends.
    low, high = -80.0, 80.0
    for _ in range(60):
        middle = (low + high) / 2
        worst = np.argmax((above - np.exp(middle) * excess) / below)
        low, high = (middle, high) if excess[worst] > 0 else (low, middle)
    return (above - np.exp(high) * excess) / below


def _peaks(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, 1, constant_values=-np.inf)
    return np.flatnonzero((values >= padded[:-2]) & (values > padded[2:]))


def _estimator(prior: _Prior, bounded: bool) -> _Function:
    def estimate(y: np.ndarray) -> np.ndarray:
        # Past its last atom a Bayes rule has unbounded risk, so far out it gives way to y itself.
        y = np.asarray(y, float)
        trust = 1 if bounded else np.clip(6 * (1 - np.abs(y) / prior.atoms[-1]) - 1, 0, 1)
        return trust * _posterior_mean(prior, y) + (1 - trust) * y

    return estimate


def _grids(largest: float, reach: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The first atoms, and the finer means at which an estimator's risk is checked."""
    coarse = np.linspace(0, largest, max(21, int(largest / (_STEP if largest < 20 else 2 * _STEP))))
    fine = np.linspace(0, reach, max(4000, int(100 * reach)))
    if scale < 1:
        coarse = np.union1d(coarse, scale * np.linspace(0, 5, 26))
        fine = np.concatenate([[0], np.geomspace(scale / 100, 1, 2000), fine[fine > 1.005]])
    return coarse, fine


def solve(largest: float, cost: _Function, *, bounded: bool, scale: float = 1) -> Saddle:
    """For priors on [-largest, largest] with mean `cost` at most 1.

    Unless `bounded`, the upper bound holds for priors of any support. A `scale` below 1 says that the
    prior may lie as near as that to 0.
    """
    reach = largest if bounded else largest + _REACH
    y = np.arange(_Y_STEP / 2, reach + _REACH, _Y_STEP)
    coarse, fine = _grids(largest, reach, scale)
    at_fine = _kernel(fine, y)
    excess = cost(fine) - 1
    atoms = coarse
    bounds = []
    # The best atoms lie where the priced risk peaks, so each round adds closer atoms there for the next.
    for width in (0.02, 0.005, 0.002, 0) if bounded else (0.04, 0):
        # A strong barrier gives the safer estimator, and a weak one the better prior.
        for prior in _barrier_path(y, atoms, cost(atoms)):
            estimator = _estimator(prior, bounded)
            risks = at_fine.risks(estimator(y))
            net = priced(risks, np.ones(1), excess)
            # A smooth peak between two points is higher by at most an eighth of its second difference.
            hidden = np.pad(np.abs(np.diff(net[1:], 2)) / 8, (2, 1))
            bounds.append((float(priced(risks + hidden, np.ones(1), excess).max()), estimator))
        peaks = fine[_peaks(net)]
        close = (peaks[:, None] + scale * np.linspace(-width, width, 9 if len(peaks) < 16 else 3)).ravel()
        atoms = np.union1d(coarse, close[(close > 0) & (close < largest)].round(9))
    prior = _tidied(y, prior, peaks, cost)
    upper, estimator = min(bounds, key=lambda bound: bound[0])
    return Saddle(*prior, _bayes_risk(prior, y), upper, estimator)


def _within_budget(atoms: np.ndarray, weights: np.ndarray, cost: _Function) -> _Prior:
    """Weight that the budget cannot pay for goes to the atom at 0."""
    weights = weights / weights.sum() / max(1, weights @ cost(atoms) / weights.sum())
    if weights.sum() < 1 - 1e-15 and atoms[0] == 0:
        weights[0] += 1 - weights.sum()
    return _Prior(atoms, weights)


def _tidied(y: np.ndarray, prior: _Prior, peaks: np.ndarray, cost: _Function) -> _Prior:
    """Drops the barrier's dust, and merges the grid's atoms around each peak if that costs no risk."""
    largest = prior.atoms[-1]
    kept = prior.weights > 1e-7 * prior.weights[1:].max()
    plain = _within_budget(prior.atoms[kept], prior.weights[kept], cost)
    nearest_peak = np.where(plain.atoms > 0, np.abs(plain.atoms[:, None] - peaks).argmin(1), 0)
    _, cluster = np.unique(nearest_peak, return_inverse=True)
    masses = np.bincount(cluster, plain.weights)
    centres = (np.bincount(cluster, plain.atoms * plain.weights) / masses).round(9).clip(max=largest)
    heavy = masses > 1e-6 * masses[centres > 0].max(initial=0)
    centres = np.where(centres < 0.02 * min(1, largest), 0, centres)
    merged = _within_budget(centres[heavy], masses[heavy], cost)
    costs_nothing = _bayes_risk(merged, y) > (1 - 2e-6) * _bayes_risk(plain, y)
    return merged if costs_nothing else plain
