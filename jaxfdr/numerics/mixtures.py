"""Maximum likelihood for the weights of a mixture, and the weights that are nearly as likely."""

import functools
import math

import numpy as np

_MOST_STEPS, _MOST_HALVINGS = 200, 30
_LEAST_GAIN = 1e-5
_STIFFNESS = 1e3  # of a constraint's row, beside those of the data
_FIRST_MOVE, _LAST_MOVE = 0.02, 0.999


class Mixture:
    """`counts[i]` observations fell in bin i, where component j puts the chance `kernel[i, j]`."""

    def __init__(self, kernel: np.ndarray, counts: np.ndarray) -> None:
        self.kernel, self.counts = kernel[counts > 0], counts[counts > 0]

    def log_likelihood(self, weights: np.ndarray) -> float:
        return float(self.counts @ np.log(np.maximum(self.kernel @ weights, 1e-300)))

    @functools.cached_property
    def best(self) -> np.ndarray:
        size = self.kernel.shape[1]
        return self._climb(np.full(size, 1 / size), np.zeros(size))

    def deviance(self, weights: np.ndarray) -> float:
        """Twice the log of the likelihood ratio of `best` to these weights."""
        return max(2 * (self.log_likelihood(self.best) - self.log_likelihood(weights)), 0)

    def _climb(self, weights: np.ndarray, balance: np.ndarray) -> np.ndarray:
        """The likeliest weights with balance @ weights = 0.

        To second order, log f is -(f / f0 - 2)² / 2 plus a constant, so each of Newton's steps is a
        non-negative least-squares problem. The constraints are two more rows of it.
        """
        from scipy.optimize import nnls

        roots, stiffness = np.sqrt(self.counts), _STIFFNESS * math.sqrt(self.counts.sum())
        rows, wanted = stiffness * np.stack([np.ones(len(weights)), balance]), np.array([stiffness, 0])

        def merit(weights: np.ndarray) -> float:
            return self.log_likelihood(weights) - ((rows @ weights - wanted) ** 2).sum() / 2

        reached = merit(weights)
        for _ in range(_MOST_STEPS):
            scaled = self.kernel * (roots / np.maximum(self.kernel @ weights, 1e-100))[:, None]
            goal = nnls(np.vstack([scaled, rows]), np.append(2 * roots, wanted), maxiter=100 * len(weights))[
                0
            ]
            trials = (weights + (goal - weights) / 2**k for k in range(_MOST_HALVINGS))
            weights = next((each for each in trials if merit(each) > reached), weights)
            before, reached = reached, merit(weights)
            if reached - before < _LEAST_GAIN:
                break
        return weights / weights.sum()

    def extreme(self, above: np.ndarray, below: np.ndarray, deviance: float) -> np.ndarray:
        """Of the weights within `deviance`, those with the largest (above @ weights) / (below @ weights).

        `below` is 1 or 0 for each component, and `above` is 0 wherever it is.
        """
        from scipy.optimize import brentq

        fitted, largest = above @ self.best / max(below @ self.best, 1e-300), above[below > 0].max()
        if largest - fitted < 1e-9:
            return self.best
        found = {0.0: self.best}

        def excess(move: float) -> float:
            if move not in found:
                balance = above - (fitted + move * (largest - fitted)) * below
                start = found[min(found, key=lambda known: abs(known - move))]
                found[move] = self._climb(start, balance / np.abs(balance).max())
            return math.sqrt(self.deviance(found[move])) - math.sqrt(deviance)

        inside, move = 0.0, _FIRST_MOVE
        while excess(move) < 0:
            if move == _LAST_MOVE:
                return found[move]
            inside, move = move, min(3 * move, (1 + move) / 2 + 0.01, _LAST_MOVE)
        move = brentq(excess, inside, move, rtol=3e-3)
        excess(move)
        return found[move]
