"""Bounds a ratio of expectations over all priors that keep to a budget."""

import numpy as np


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
