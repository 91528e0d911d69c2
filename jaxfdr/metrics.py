"""What is counted in a replicate, and how each metric follows from the expected counts."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfdr.spec import Spec, real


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


class Scoring(Spec):
    """The choices behind the metrics."""

    eta: float = real("[0, inf)", default=1.0)

    def loss_of(self, error: Array) -> Array:
        """The loss of each error."""
        return error * error

    def oracle_loss_of(self, mean: Array) -> Array:
        """The loss of an oracle who knows whether 0 or y is the better estimate of each mean."""
        return jnp.minimum(self.loss_of(mean), 1)

    def metrics(self, sigma: float) -> dict[str, Metric]:
        """Every metric, in the order of the tables."""
        scale = sigma**2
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
