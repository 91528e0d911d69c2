"""Control variates for the risk: quantities with a known mean that move with the loss.

Batteries use the leave-one-out identity. A step-up or single-step rule rejects test i exactly when it
passes a threshold that the other tests fix. So [i rejects] / P(a test like i passes the threshold) has
mean 1, for a spike and for a null. Streams use the risk of each test given the wealth before it.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core.metrics import Term
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.evidence import BaseModel, Signals
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.numerics.runtime import tuned_jit

FEWEST_REPLICATES = 2000
_NOISIEST = 0.04  # as a relative standard error: some 600 events
_ROUNDING = 1e-6
# The table has 256 entries for each halving of the level, from 1 down to 2^-64.
# An entry's index is the leading bits of the level as a float32.
_DROPPED_BITS = 15
_ENTRIES = 64 * 256 + 1
_FIRST_ENTRY = (127 - 64) << 8


class Controls(eqx.Module):
    """Adds `columns` to a replicate's outcome. Those in `summed` are sums over its tests."""

    columns: eqx.AbstractClassVar[tuple[str, ...]]
    summed: ClassVar[tuple[str, ...]] = ()

    def terms(self, loss: Array, levels: Any, present: Array) -> dict[str, Array]:
        """What each test adds to the `summed` columns."""
        return {}

    def of_totals(self, totals: dict[str, Array], threshold: Any, sides: int) -> dict[str, Array]:
        """The other columns."""
        return {}

    def means(self) -> dict[Term, float]:
        """The known mean of each column that can serve as a control."""
        return dict.fromkeys(self.columns, 0.0)


class NoControls(Controls):
    """Plain averages."""

    columns: ClassVar = ()


class LeaveOneOut(Controls):
    """For spikes of one `height`, in units of sigma, and these expected numbers of spikes and nulls."""

    height: Any
    spikes: Any
    nulls: Any

    columns: ClassVar = ("weighted_spikes", "weighted_nulls")

    @staticmethod
    def of(model: BaseModel, signals: Signals) -> "LeaveOneOut":
        spikes = signals.trials * (1.0 if signals.prob is None else signals.prob) * bool(signals.height)
        return LeaveOneOut((signals.height or 0) / model.sigma, spikes, model.n - spikes)

    def of_totals(self, totals: dict[str, Array], threshold: Any, sides: int) -> dict[str, Array]:
        cutoff = threshold.astype(jnp.float32)
        height = jnp.float32(self.height)
        power = gaussian.fast_pvalue(cutoff - height, 1)
        if sides == 2:
            power += gaussian.fast_pvalue(cutoff + height, 1)
        # A chance is never quite 0, so a replicate without rejections gives 0.
        false = totals["false_rejections"]
        weighted = (totals["rejections"] - false) / power, false / gaussian.fast_pvalue(cutoff, sides)
        return dict(zip(self.columns, weighted, strict=True))

    def means(self) -> dict[Term, float]:
        return {"weighted_spikes": self.spikes, "weighted_nulls": self.nulls, "non_nulls": self.spikes}


class ConditionalRisk(Controls):
    """The risk of one test under an iid prior, as a table over its two-sided level."""

    values: Any
    slopes: Any

    columns: ClassVar = ("unexpected_loss",)
    summed: ClassVar = columns

    @staticmethod
    def of(model: BaseModel) -> "ConditionalRisk":
        return _conditional_risk(with_array_leaves(model))

    def terms(self, loss: Array, levels: Any, present: Array) -> dict[str, Array]:
        """The loss less its mean given the past, or 0 for a float32 level below the table."""
        bits = lax.bitcast_convert_type(levels, jnp.int32)
        entry = (bits >> _DROPPED_BITS) - _FIRST_ENTRY
        within = (bits & ((1 << _DROPPED_BITS) - 1)).astype(jnp.float32)
        index = jnp.clip(entry, 0, _ENTRIES - 1).astype(jnp.uint32)
        value, slope = (table.at[index].get(mode="promise_in_bounds") for table in (self.values, self.slopes))
        return {
            "unexpected_loss": computed_once(
                jnp.where(present & (entry >= 0), loss - (value + slope * within), 0)
            )
        }


@tuned_jit
def _conditional_risk(model: Any) -> ConditionalRisk:
    bits = (_FIRST_ENTRY + jnp.arange(_ENTRIES, dtype=jnp.int32)) << _DROPPED_BITS
    levels = lax.bitcast_convert_type(bits, jnp.float32).astype(jnp.float64)
    risks = model.group_law().rates(gaussian.finite_cutoff(levels, 2), 2).loss[:, 0]
    slopes = jnp.diff(risks, append=risks[-1]) / 2.0**_DROPPED_BITS
    return ConditionalRisk(risks.astype(jnp.float32), slopes.astype(jnp.float32))


def regress_out(
    means: np.ndarray, covariance: np.ndarray, columns: Sequence[Term], known: dict[Term, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Corrects each procedure's mean loss by its regression on the controls, and the covariance to match.

    A control is left out if it rests on few events, or misses its mean as one with an unseen tail would.
    """
    means = means.copy()
    targets = np.array(list(known.values()))
    change = np.eye(means.size)
    rounding = np.zeros(means.size)
    for start in range(0, means.size, len(columns)):
        loss, rejections = (start + columns.index(name) for name in ("loss", "rejections"))
        places = start + np.array([columns.index(name) for name in known])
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
