"""The expected outcomes that follow from the model alone, and so need no simulating."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from jaxfdr.errors import InputError
from jaxfdr.metrics import Scoring, is_null, threshold_oracle
from jaxfdr.models.base import Model
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.selectors import CutoffRule


class Known(NamedTuple):
    """Values by field of `Outcome`. Those in `with_controls` serve only once control variates are in use.

    The loss is then so precise that a simulated oracle would be most of the inflation's error.
    """

    always: dict[str, Any]
    with_controls: dict[str, Any]


def known_outcomes(model: Model, procedures: Sequence[Procedure], scoring: Scoring, controls: bool) -> Known:
    """What the kernel does not count, and what it need not."""
    by_threshold = scoring.oracle == "threshold"
    marginal = model.marginal() if model.fixed or by_threshold or controls else None
    if by_threshold and (marginal is None or not model.noise.is_normal):
        raise InputError("The threshold oracle needs normal noise and a model with a known marginal.")
    if marginal is None:
        return Known({}, {})
    values, counts = marginal
    means = values / model.sigma
    if by_threshold:
        oracle = {"oracle_loss": threshold_oracle(means, counts, scoring.exponent)}
    else:
        with jax.enable_x64(True):
            oracle = {"oracle_loss": float(counts @ np.asarray(scoring.oracle_loss_of(means)))}
    if not model.fixed:
        return Known(oracle if by_threshold else {}, oracle)
    return Known(
        oracle | {"non_nulls": [counts[~is_null(means, each.sides)].sum() for each in procedures]}, {}
    )


def largest_slip(model: Model, procedures: Sequence[Procedure], replicates: int) -> np.ndarray:
    """For each procedure, the largest error in one estimate that a run of this length might just not see.

    That is a rejected null far out, or a missed mean, which costs its whole size.
    """
    extreme = math.sqrt(2 * math.log(model.n * replicates))
    values, counts = model.marginal() or (np.zeros(1), np.zeros(1))
    means = values[counts * replicates > 1e-3] / model.sigma

    def slip(procedure: Procedure) -> float:
        cutoff = extreme
        if isinstance(procedure, CutoffRule) and np.abs(means).max(initial=0) > 2 * extreme:
            cutoff = max(
                cutoff, -special.ndtri(float(procedure.level(1.0, float(model.n))) / procedure.sides)
            )
        missable = np.abs(means) < cutoff + extreme
        if procedure.sides == 1 and not model.fixed:
            missable |= means < 0
        return np.abs(means[missable]).max(initial=extreme)

    return np.array([slip(each) for each in procedures])
