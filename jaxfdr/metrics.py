"""What is counted in a replicate, and how each metric follows from the expected counts."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxfdr import checks, gaussian
from jaxfdr.spec import Spec, checked


class Outcome(NamedTuple):
    """One procedure's results in a replicate, or their expectations. Losses are in units of sigma."""

    loss: Any
    rejections: Any
    false_rejections: Any
    true_rejections: Any
    false_share: Any
    any_false: Any
    oracle_loss: Any
    non_nulls: Any
    first_control: Any = 0
    second_control: Any = 0

    @staticmethod
    def from_sums(
        loss: Array, rejections: Array, false: Array, oracle_loss: Array, non_nulls: Array
    ) -> "Outcome":
        """A replicate's outcome from its sums over the tests."""
        return Outcome(
            loss=loss,
            rejections=rejections,
            false_rejections=false,
            true_rejections=rejections - false,
            false_share=false / jnp.maximum(rejections, 1),
            any_false=jnp.minimum(false, 1),
            oracle_loss=oracle_loss,
            non_nulls=non_nulls,
            first_control=jnp.zeros_like(loss),
            second_control=jnp.zeros_like(loss),
        )


class Metric(NamedTuple):
    """(above + E numerator) / (below + E denominator), where both name fields of `Outcome`."""

    numerator: str
    denominator: str | None = None
    above: float = 0.0
    below: float = 1.0
    largest: float = math.inf
    scale: float = 1.0

    def of(self, expected: Outcome) -> Any:
        """The metric's value."""
        return self.scale * (self.above + getattr(expected, self.numerator)) / self.divisor(expected)

    def divisor(self, expected: Outcome) -> Any:
        """The part below the line."""
        return self.below + (getattr(expected, self.denominator) if self.denominator else 0)


ORACLES = ("ideal", "count", "threshold")


def _exponent(name: str, value: Any) -> float | None:
    exponent = checks.real("loss", 2 if value is None else value, "(0, 2]")
    return None if exponent == 2 else exponent


class Scoring(Spec):
    """The choices behind the metrics. The loss is |error|^r; None stands for r = 2, which is faster."""

    eta: float = checked(lambda _, value: checks.real("eta", value, "[0, inf)"), default=1.0)
    loss: float | None = checked(_exponent, default=None)
    oracle: str = checked(
        lambda _, value: checks.choice("oracle", value, ORACLES), default="ideal", static=True
    )

    @property
    def exponent(self) -> float:
        return 2.0 if self.loss is None else self.loss

    def loss_of(self, error: Array) -> Array:
        """The loss of each error."""
        if self.loss is None:
            return error * error
        return jnp.exp(jnp.asarray(self.loss, error.dtype) * jnp.log(jnp.abs(error)))

    def oracle_loss_of(self, mean: Any) -> Array:
        """Each mean's share of the oracle's risk. The threshold oracle has none: see `threshold_oracle`."""
        if self.oracle != "ideal":
            return (mean != 0).astype(mean.dtype)
        keeping = 1 if self.loss is None else gaussian.absolute_moment(self.loss).astype(mean.dtype)
        return jnp.minimum(self.loss_of(mean), keeping)

    def metrics(self, sigma: float) -> dict[str, Metric]:
        """Every metric, in the order of the tables."""
        scale = sigma**self.exponent
        return {
            "fdr": Metric("false_share", largest=1),
            "mfdr": Metric("false_rejections", "rejections", below=self.eta, largest=1),
            "fwer": Metric("any_false", largest=1),
            "power": Metric("true_rejections", "non_nulls", below=0, largest=1),
            "rejections": Metric("rejections"),
            "false_rejections": Metric("false_rejections"),
            "risk": Metric("loss", scale=scale),
            "oracle_risk": Metric("oracle_loss", scale=scale),
            "inflation": Metric("loss", "oracle_loss", above=1),
        }


def is_null(mean: Any, sides: int) -> Any:
    """Whether the null hypothesis holds: mean = 0, or mean <= 0 for a one-sided test."""
    return mean == 0 if sides == 2 else mean <= 0


def threshold_oracle(means: np.ndarray, counts: np.ndarray, exponent: float) -> float:
    """The least risk of hard thresholding all tests alike, when `counts[i]` of them have `means[i]`."""
    from scipy.optimize import minimize_scalar

    sizes, index = np.unique(np.abs(means), return_inverse=True)
    counts = np.bincount(index, counts)
    moment = float(gaussian.absolute_moment(exponent))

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
