"""The expected outcomes that follow from the model alone, and so need no simulating."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.errors import InputError
from jaxfdr.metrics import Scoring, is_null, threshold_oracle
from jaxfdr.models.base import Model
from jaxfdr.models.noise import StudentT
from jaxfdr.procedures.base import Procedure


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
    if by_threshold and (marginal is None or isinstance(model.noise, StudentT)):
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
