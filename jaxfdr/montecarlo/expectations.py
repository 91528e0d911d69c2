"""What follows from the model alone, and so needs no simulating."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Scoring, Term, is_null
from jaxfdr.models.evidence import BaseModel, MeanLaw
from jaxfdr.procedures.base import Form


def known_means(
    model: BaseModel, procedures: Sequence[Any], scoring: Scoring, controlled: bool
) -> dict[Term, Any]:
    """The means of the totals that no decision affects, if the kernel leaves them out or should be overruled.

    A `controlled` loss is so precise that a simulated oracle would be most of the inflation's error.
    """
    by_threshold, is_fixed = (
        model.has_loss and scoring.oracle == "threshold",
        model.mean_law is MeanLaw.GROUPS,
    )
    marginal = model.marginal() if is_fixed or by_threshold or controlled else None
    if by_threshold and (marginal is None or not model.noise_law.normal):
        raise InputError("The threshold oracle needs normal noise and a model with a known marginal.")
    if marginal is None:
        return {}
    means, counts = marginal[0] / model.sigma, marginal[1]
    known: dict[Term, Any] = {}
    if model.has_loss:
        # After a long dot product, BLAS's threads would spin on the cores that the simulation needs.
        oracle = (
            _threshold_oracle(means, counts, scoring)
            if by_threshold
            else (counts * scoring.oracle_loss_of(means)).sum()
        )
        known["oracle_loss"] = float(oracle)
    if is_fixed:
        known["non_nulls"] = [counts[~is_null(means, each.sides)].sum() for each in procedures]
    return known


def _threshold_oracle(means: np.ndarray, counts: np.ndarray, scoring: Scoring) -> float:
    """The least risk of hard thresholding all tests alike, when `counts[i]` of them have `means[i]`."""
    from scipy.optimize import minimize_scalar

    sizes, index = np.unique(np.abs(means), return_inverse=True)
    counts = np.bincount(index, counts)
    exponent, moment = scoring.exponent, float(scoring.loss_of_keeping)

    def kept_beyond(z: np.ndarray) -> np.ndarray:
        half = moment / 2 * special.gammaincc((exponent + 1) / 2, z * z / 2)
        return np.where(z > 0, half, moment - half)

    def risk(t: float) -> float:
        missed = special.ndtr(t - sizes) - special.ndtr(-t - sizes)
        return float(counts @ (sizes**exponent * missed + kept_beyond(t - sizes) + kept_beyond(t + sizes)))

    # The risk can have several dips, so a scan comes first. Past 12 no null is ever kept.
    best = min(np.arange(0, 12.1, 0.2), key=risk)
    polished = minimize_scalar(risk, bounds=(max(0, best - 0.2), best + 0.2), options={"xatol": 1e-7})
    return min(risk(best), float(polished.fun), float(counts @ sizes**exponent))


def largest_slip(model: BaseModel, procedures: Sequence[Any], replicates: int) -> np.ndarray:
    """For each procedure, the largest error in one estimate that a run of this length might just not see.

    That is a rejected null far out, or a missed mean, which costs its whole size.
    """
    extreme = math.sqrt(2 * math.log(model.n * replicates))
    values, counts = model.marginal() or (np.zeros(1), np.zeros(1))
    means = values[counts * replicates > 1e-3] / model.sigma

    def slip(procedure: Any) -> float:
        cutoff = extreme
        if procedure.form in Form.CUTOFFS and np.abs(means).max(initial=0) > 2 * extreme:
            cutoff = max(cutoff, -special.ndtri(float(procedure.level(1.0, 1.0 * model.n)) / procedure.sides))
        missable = np.abs(means) < cutoff + extreme
        if procedure.sides == 1 and model.mean_law is not MeanLaw.GROUPS:
            missable |= means < 0
        return np.abs(means[missable]).max(initial=extreme)

    return np.array([slip(each) for each in procedures])
