"""The expectation of a function of one N(0, 1) variable, which may change sharply, with its error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

_WIDTH = 3.0
_DEGREE = 12
_MOST_VALUES = 4000
_ALLOWED_ANYWAY = 3e-13
# Clenshaw and Curtis's nodes include a panel's ends, so no step can hide between two panels.
_NODES = (1 + chebyshev.chebpts2(_DEGREE + 1)) / 2
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, _DEGREE))
_WEIGHTS = 1 / (1 - np.arange(0.0, _DEGREE + 1, 2) ** 2) @ _TO_SERIES[::2]


class Expectation(NamedTuple):
    """The nodes and weights of the final rule, and each component's mean and error."""

    nodes: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    errors: np.ndarray


def _nodes(edges: np.ndarray) -> np.ndarray:
    return edges[:-1, None] * (1 - _NODES) + edges[1:, None] * _NODES


def normal_expectation(
    function: Callable[[np.ndarray], np.ndarray | None],
    largest: Callable[[float], np.ndarray],
    tolerance: float,
) -> Expectation:
    """Halves the worst panel, or adds one in a tail, until each relative error is within the tolerance.

    `function` gives the components and their own errors, shaped (values, 2, components), or None once it
    can afford no more. `largest(edge)` bounds the mean size of each component beyond that edge.
    """
    known: dict[float, np.ndarray] = {}
    edges = _WIDTH * np.arange(-2, 3)
    while len(known) < _MOST_VALUES:
        nodes = _nodes(edges)
        fresh = np.setdiff1d(nodes, list(known))
        if not len(fresh) or (found := function(fresh)) is None:
            break
        known.update(zip(fresh, found, strict=True))
        scales = np.diff(edges)[:, None] * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)
        values, own_errors = np.einsum("pn,pnkc->kpnc", scales, [[known[z] for z in row] for row in nodes])
        # Twice the last two Chebyshev coefficients exceed the error even where the function jumps.
        by_panel = 2 * np.abs(_TO_SERIES[-2:] @ values).sum(1)
        below, above = (special.ndtr(-edge) * largest(edge) for edge in np.abs(edges[[0, -1]]))
        errors = np.vstack([below, by_panel, above])
        means = (_WEIGHTS @ values).sum(0)
        result = Expectation(
            nodes.ravel(), (scales * _WEIGHTS).ravel(), means, errors.sum(0) + (_WEIGHTS @ own_errors).sum(0)
        )
        shares = errors / (tolerance * np.abs(means) + _ALLOWED_ANYWAY)
        if not shares.sum(0).max() > 1:
            break
        choices = np.hstack([edges[0] - _WIDTH / 2, (edges[:-1] + edges[1:]) / 2, edges[-1] + _WIDTH / 2])
        edges = np.sort(np.append(edges, choices[shares.max(1).argmax()]))
    return result
