"""From moments to estimates, standard errors and 95% intervals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxfdr.core.metrics import Metric, Outcome, Term
from jaxfdr.montecarlo.moments import Histogram, Moments

_TAIL = 0.025
_UNDEFINED = (math.nan,) * 4

Figure = tuple[float, float, float, float]


class Estimates(NamedTuple):
    """Mean outcomes, shaped (procedures, columns), and the covariance of their flattened errors.

    A sample variance says nothing of events too rare to have been seen, so every interval allows for
    a few. `events` is how much one decision changes each column, and 0 for one that is known.
    Two procedures that part ways can then drift further apart: `divergences` is how far.
    """

    replicates: int
    means: np.ndarray
    covariance: np.ndarray
    events: np.ndarray
    divergences: np.ndarray
    columns: tuple[Term, ...]
    df: int
    loss_has_variance: bool = True

    @staticmethod
    def of(
        moments: Moments, columns: tuple[Term, ...], metrics: Sequence[Metric], n: int, sizes: dict[Term, Any]
    ) -> "Estimates":
        """An event changes a column by 1, unless `sizes` or a metric says otherwise."""
        count = int(moments.size)
        means, covariance = moments.sums / count, moments.products / (count * (count - 1.0))
        by_name = {"tests": n} | dict(zip(columns, means.T, strict=True))
        mean = Outcome(*(by_name.get(name, math.nan) for name in Outcome._fields))
        sizes = sizes | {metric.numerator: metric.event(mean) for metric in metrics if metric.event}
        events = np.column_stack([np.broadcast_to(sizes.get(term, 1.0), len(means)) for term in columns])
        # After one different decision, a procedure can end as far away as another of its replicates does.
        # That is its standard deviation or, if it mostly stays at 0, the size of its bursts.
        variances = count * covariance.diagonal().reshape(means.shape)
        bursts = variances / np.maximum(np.abs(means), np.sqrt(variances / count) + 1e-300)
        return Estimates(
            count,
            means,
            covariance,
            events,
            np.max([events, np.sqrt(variances), bursts], 0),
            columns,
            count - 1,
        )

    def knowing(self, known: dict[Term, Any]) -> "Estimates":
        """The estimates with these columns, which may be new, set to their true means."""
        columns = tuple(dict.fromkeys((*self.columns, *known)))
        # Each procedure's columns are carried over, and the known ones start from 0.
        kept = np.array([[old == new and new not in known for new in columns] for old in self.columns], float)
        means, events, divergences = (
            table @ kept for table in (np.nan_to_num(self.means), self.events, self.divergences)
        )
        for term, values in known.items():
            means[:, columns.index(term)] = values
        kept = np.kron(np.eye(len(means)), kept)
        return Estimates(
            self.replicates, means, kept.T @ self.covariance @ kept, events, divergences, columns, self.df
        )

    def figure(self, metric: Metric, procedure: int) -> Figure:
        """The estimate, its standard error, and its interval."""
        value, gradient = self._linearise(metric, procedure)
        if math.isnan(value) or (metric.grows_with_loss and not self.loss_has_variance):
            return value, *_UNDEFINED[1:]
        stderr = self._stderr(gradient, value)
        event = self._shift(gradient, self.events)
        spread = stderr * self._quantile / -special.ndtri(_TAIL)
        distance = min(value - metric.smallest, metric.largest - value)
        if not 0 < distance * event < 2 * spread**2:
            low, high = (value + sign * self._reach(stderr, event) for sign in (-1, 1))
        elif (
            value - metric.smallest == distance
        ):  # the figure is made of the events alone, with nothing steady beneath them
            low, high = (metric.smallest + end for end in _gamma_interval(distance, spread))
        else:
            high, low = (metric.largest - end for end in _gamma_interval(distance, spread))
        return value, stderr, max(float(metric.smallest), low), min(float(metric.largest), high)

    def difference(self, metric: Metric, procedure: int, baseline: int) -> Figure:
        """The same for one procedure's metric minus another's, paired by replicate."""
        value, gradient = self._linearise(metric, procedure)
        other, other_gradient = self._linearise(metric, baseline)
        return self._paired(metric, value - other, gradient - other_gradient)

    def loss_ratio(self, procedure: int, baseline: int) -> Figure:
        """The same for (1 + one procedure's risk) / (1 + another's)."""
        metric = Metric("1 + risk", "loss", above=1)
        above, gradient = self._linearise(metric, procedure)
        below, other_gradient = self._linearise(metric, baseline)
        return self._paired(metric, above / below, (gradient - above / below * other_gradient) / below)

    def _paired(self, metric: Metric, value: float, gradient: np.ndarray) -> Figure:
        if math.isnan(value) or (metric.grows_with_loss and not self.loss_has_variance):
            return value, *_UNDEFINED[1:]
        stderr = self._stderr(gradient, value)
        event = self._shift(gradient, self.divergences)
        reach = self._reach(stderr, event)
        # Control variates differ a little in every replicate, which can pass for a precise difference.
        return value, stderr and math.hypot(stderr, event), value - reach, value + reach

    @property
    def _quantile(self) -> float:
        return float(special.stdtrit(self.df, 1 - _TAIL))

    def _shift(self, gradient: np.ndarray, sizes: np.ndarray) -> float:
        """How far one more event of these sizes would move the figure."""
        return float(np.abs(gradient * sizes.ravel()).max()) / self.replicates

    def _reach(self, stderr: float, event: float) -> float:
        """Half of an interval: the upper Poisson limit if few events were seen, and 1.96 stderr if many."""
        unseen = -math.log(_TAIL) * event / 2
        return unseen + math.hypot(unseen, self._quantile * stderr)

    def _linearise(self, metric: Metric, procedure: int) -> tuple[float, np.ndarray]:
        """The metric, and its gradient for the delta method."""
        expected = dict(zip(self.columns, self.means[procedure].tolist(), strict=True))
        gradient = np.zeros_like(self.means)
        divisor = metric.divisor(expected)
        if divisor == 0:
            return math.nan, gradient.ravel()
        value = metric.of(expected)
        gradient[procedure, self.columns.index(metric.numerator)] = metric.scale / divisor
        if metric.denominator:
            gradient[procedure, self.columns.index(metric.denominator)] -= value / divisor
        return value, gradient.ravel()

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
