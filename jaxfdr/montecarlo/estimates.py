"""From moments to estimates, standard errors and 95% intervals."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxfdr.metrics import Metric, Outcome
from jaxfdr.montecarlo.moments import Histogram

_TAIL = 0.025
_UNDEFINED = (math.nan,) * 4

Figure = tuple[float, float, float, float]


class Estimates(NamedTuple):
    """Mean outcomes, shaped (procedures, fields), and the covariance of their flattened errors.

    `exact` names the fields that were computed rather than simulated. `typical_loss` is the size
    of loss that one unseen rejection is taken to cause.
    """

    replicates: int
    means: np.ndarray
    covariance: np.ndarray
    exact: tuple[str, ...]
    typical_loss: float
    kind: Any = Outcome
    loss_has_variance: bool = True

    def figure(self, metric: Metric, procedure: int) -> Figure:
        """The estimate, its standard error, and its interval."""
        value, gradient, event = self._linearise(metric, procedure)
        if math.isnan(value):
            return _UNDEFINED
        if metric.numerator == "loss" and not self.loss_has_variance:
            return value, *_UNDEFINED[1:]
        stderr = self._stderr(gradient, value)
        if stderr == 0:
            reach = -math.log(_TAIL) * event
            return value, 0.0, max(0.0, value - reach), min(metric.largest, value + reach)
        spread = stderr * self._quantile / -special.ndtri(_TAIL)
        if value <= metric.largest / 2:
            low, high = _gamma_interval(value, spread)
        else:
            high, low = (metric.largest - end for end in _gamma_interval(metric.largest - value, spread))
        return value, stderr, max(0.0, low), min(metric.largest, high)

    def difference(self, metric: Metric, procedure: int, baseline: int) -> Figure:
        """The same for one procedure's metric minus another's, paired by replicate."""
        value, gradient, event = self._linearise(metric, procedure)
        other, other_gradient, _ = self._linearise(metric, baseline)
        gap = value - other
        if math.isnan(gap) or (metric.numerator == "loss" and not self.loss_has_variance):
            return gap, *_UNDEFINED[1:]
        stderr = self._stderr(gradient - other_gradient, gap)
        reach = self._quantile * stderr if stderr else -math.log(_TAIL) * event
        return gap, stderr, gap - reach, gap + reach

    def loss_ratio(self, procedure: int, baseline: int) -> Figure:
        """The same for (1 + one procedure's risk) / (1 + another's)."""
        above, gradient, _ = self._linearise(Metric("loss", above=1), procedure)
        below, other_gradient, _ = self._linearise(Metric("loss", above=1), baseline)
        ratio = above / below
        if not self.loss_has_variance:
            return ratio, *_UNDEFINED[1:]
        stderr = self._stderr((gradient - ratio * other_gradient) / below, ratio)
        return ratio, stderr, ratio - self._quantile * stderr, ratio + self._quantile * stderr

    @property
    def _quantile(self) -> float:
        return float(special.stdtrit(self.replicates - 1, 1 - _TAIL))

    def _linearise(self, metric: Metric, procedure: int) -> tuple[float, np.ndarray, float]:
        """The metric, its gradient for the delta method, and how far one more event would move it."""
        expected = self.kind(*self.means[procedure].tolist())
        gradient = np.zeros_like(self.means)
        divisor = metric.divisor(expected)
        if divisor == 0:
            return math.nan, gradient.ravel(), 0.0
        value = metric.of(expected)
        slope = metric.scale / divisor
        gradient[procedure, self.kind._fields.index(metric.numerator)] = slope
        if metric.denominator:
            gradient[procedure, self.kind._fields.index(metric.denominator)] = -value / divisor
        if metric.numerator in self.exact:
            return value, gradient.ravel(), 0.0
        event = self.typical_loss if metric.numerator == "loss" else 1
        return value, gradient.ravel(), slope * event / self.replicates

    def _stderr(self, gradient: np.ndarray, value: float) -> float:
        variance = gradient @ self.covariance @ gradient
        # What is left when equal terms cancel, or when a constant is centred, is rounding.
        rounding = 1e-13 * (abs(gradient) @ abs(self.covariance) @ abs(gradient)) + (1e-14 * value) ** 2
        return math.sqrt(variance) if variance > rounding else 0.0


def _gamma_interval(mean: float, stderr: float) -> tuple[float, float]:
    """Treats a non-negative mean as a Poisson count of equal events, with the same variance.

    It is the exact Poisson interval for a rare event, and tends to mean ± 1.96 stderr for a common one.
    """
    events = (mean / stderr) ** 2
    size = stderr**2 / mean
    low = size * special.gammaincinv(events, _TAIL)
    high = size * special.gammainccinv(events + 1, _TAIL)
    return float(low), float(high)


def quantile_figure(histogram: Histogram, procedure: int, probability: float) -> Figure:
    """A quantile, with the distribution-free interval between two order statistics.

    The standard error is the one that this interval implies.
    """
    from scipy.stats import binom

    count = int(histogram.counts[procedure].sum())
    below, above = binom.ppf([_TAIL, 1 - _TAIL], count, probability)
    ranks = math.ceil(count * probability - 1e-9), int(below), int(above) + 1
    value, low, high = (histogram.order_statistic(procedure, rank) for rank in ranks)
    return value, float((high - low) / (-2 * special.ndtri(_TAIL))), low, high
