"""Prior weights, for the rules whose guarantee they keep."""

from typing import Any

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.procedures.base import Form


def require_weighable(rule: Any, n: int) -> None:
    """Weights keep the error rate of step-up levels in proportion to the rank, and of one level alpha / n."""
    size = np.float64(max(n, 3))  # among two tests, Hochberg's levels are in proportion too
    if rule.form is Form.STEP_UP:
        ranks = np.arange(1, size + 1)
        shares = np.asarray(rule.level(ranks, size)) / ranks
    elif rule.form is Form.SINGLE_STEP:
        shares = np.array([float(rule.level(np.float64(1), each)) * each for each in (size, 2 * size)])
    else:
        shares = np.array([np.nan])
    if not np.allclose(shares, shares[0], rtol=1e-9, atol=0):
        raise InputError(f"Weights would break the guarantee of {rule}; use them with BH, BY or Bonferroni.")


def weighted(pvalues: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """P-values over weights that are scaled to average 1. A test of weight 0 never rejects."""
    if not weights.any():
        raise InputError("The tests, and each group of them, need at least one positive weight.")
    scaled = weights / weights.mean()
    with np.errstate(over="ignore"):
        return np.divide(pvalues, scaled, out=np.full(len(pvalues), np.inf), where=scaled > 0).clip(max=1e100)
