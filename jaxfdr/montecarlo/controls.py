"""Control variates for the risk: quantities with a known mean that move with the loss.

Batteries use the leave-one-out identity. A step-up or single-step rule rejects test i exactly when it
passes a threshold that the other tests fix. So [i rejects] / P(a test like i passes the threshold) has
mean 1, for a spike and for a null. Streams use the risk of each test given the wealth before it.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.noise import Independent
from jaxfdr.models.priors import Prior, TwoPoint
from jaxfdr.procedures.base import Procedure, Stream
from jaxfdr.procedures.selectors import SingleStepRule, StepUpRule
from jaxfdr.spec import is_built_in, with_array_leaves

FEWEST_REPLICATES = 2000
_NOISIEST = 0.04  # as a relative standard error: some 600 events
_ROUNDING = 1e-6
_MOST_ATOMS = 16
# The table has 256 entries for each halving of the level, from 1 down to 2^-64.
# An entry's index is the leading bits of the level as a float32.
_DROPPED_BITS = 15
_ENTRIES = 64 * 256 + 1
_FIRST_ENTRY = (127 - 64) << 8


class LeaveOneOut(eqx.Module):
    """For spikes of one `height`, in units of sigma."""

    height: Any

    def weighted(self, outcome: Outcome, threshold: Array, sides: int) -> Outcome:
        """Fills the controls: their means are the expected numbers of spikes and of nulls."""
        cutoff = threshold.astype(jnp.float32)
        height = jnp.float32(self.height)
        power = gaussian.fast_pvalue(cutoff - height, 1)
        if sides == 2:
            power += gaussian.fast_pvalue(cutoff + height, 1)
        # A chance is never quite 0, so a replicate without rejections gives 0.
        first = outcome.true_rejections / power
        second = outcome.false_rejections / gaussian.fast_pvalue(cutoff, sides)
        return outcome._replace(first_control=first, second_control=second)


class ConditionalRisk(eqx.Module):
    """The risk of one test under an iid prior, as a table over its two-sided level."""

    values: Any
    slopes: Any

    def surprise(self, loss: Array, level: Array) -> Array:
        """The loss less its mean given the past, or 0 for a float32 level below the table."""
        bits = lax.bitcast_convert_type(level, jnp.int32)
        entry = (bits >> _DROPPED_BITS) - _FIRST_ENTRY
        within = (bits & ((1 << _DROPPED_BITS) - 1)).astype(jnp.float32)
        index = jnp.clip(entry, 0, _ENTRIES - 1).astype(jnp.uint32)
        value, slope = (table.at[index].get(mode="promise_in_bounds") for table in (self.values, self.slopes))
        return jnp.where(entry >= 0, loss - (value + slope * within), 0)


@jax.jit
def _conditional_risk(model: TwoPoint | Prior) -> ConditionalRisk:
    bits = (_FIRST_ENTRY + jnp.arange(_ENTRIES, dtype=jnp.int32)) << _DROPPED_BITS
    levels = lax.bitcast_convert_type(bits, jnp.float32).astype(jnp.float64)
    atoms, weights = model.law()
    cutoffs = gaussian.finite_cutoff(levels, 2)
    risks = weights @ gaussian.testimator(atoms[:, None] / model.sigma, cutoffs, 2)[1]
    slopes = jnp.diff(risks, append=risks[-1]) / 2.0**_DROPPED_BITS
    return ConditionalRisk(risks.astype(jnp.float32), slopes.astype(jnp.float32))


def choose_controls(
    model: Model, procedures: Sequence[Procedure], scoring: Scoring
) -> LeaveOneOut | ConditionalRisk | None:
    """Controls that serve every procedure of the call. Serving some would spoil the pairing with the rest."""
    if type(model.noise) is not Independent:
        return None
    # At a level of 0 no test can pass, and the identity fails.
    leaves_one_out = all(
        isinstance(each, StepUpRule | SingleStepRule)
        and (is_built_in(each) or each.level(1.0, 1.0 * model.n) > 0)
        for each in procedures
    )
    if leaves_one_out and isinstance(model, Spikes | TwoPoint) and model.height >= 0:
        return LeaveOneOut(model.height / model.sigma)
    few_atoms = isinstance(model, TwoPoint) or (isinstance(model, Prior) and len(model.atoms) <= _MOST_ATOMS)
    plain = all(
        isinstance(p, Stream) and type(p).shrinkage is Procedure.shrinkage and p.sides == 2
        for p in procedures
    )
    if few_atoms and plain and scoring.loss is None:
        return _conditional_risk(with_array_leaves(model))
    return None


def control_means(controls: LeaveOneOut | ConditionalRisk, model: Model) -> dict[str, float]:
    """The known mean of each field of `Outcome` that serves as a control."""
    if isinstance(controls, ConditionalRisk):
        return {"first_control": 0.0}
    signals = model.signals()
    assert signals is not None
    spikes = signals.trials * (1 if signals.prob is None else signals.prob) * bool(controls.height)
    means = {"first_control": spikes, "second_control": model.n - spikes}
    return means if model.fixed else means | {"non_nulls": spikes}


def regress_out(
    means: np.ndarray, covariance: np.ndarray, known: dict[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Corrects each procedure's mean loss by its regression on the controls, and the covariance to match.

    A control is left out if it rests on few events, or misses its mean as one with an unseen tail would.
    """
    fields = Outcome._fields
    means = means.copy()
    targets = np.array(list(known.values()))
    change = np.eye(means.size)
    rounding = np.zeros(means.size)
    for start in range(0, means.size, len(fields)):
        loss, rejections = (start + fields.index(name) for name in ("loss", "rejections"))
        places = start + np.array([fields.index(name) for name in known])
        errors = means.flat[places] - targets
        spreads = np.sqrt(covariance[places, places])
        sizes = np.where(targets > 0, targets, means.flat[loss])
        sound = (spreads > 1e-12 * sizes) & (spreads < _NOISIEST * sizes) & (np.abs(errors) < 5 * spreads)
        # What the controls leave comes from the rejections, so its spread is known only if they are many.
        sound &= np.sqrt(covariance[rejections, rejections]) < _NOISIEST * means.flat[rejections]
        places, errors, spreads = places[sound], errors[sound], spreads[sound]
        correlations = covariance[np.ix_(places, places)] / np.outer(spreads, spreads)
        slopes = np.linalg.lstsq(correlations, covariance[places, loss] / spreads, rcond=1e-6)[0] / spreads
        means.flat[loss] -= slopes @ errors
        change[loss, places] = -slopes
        rounding[loss] = (_ROUNDING * means.flat[loss]) ** 2 * sound.any()
    return means, change @ covariance @ change.T + np.diag(rounding)
