"""Summaries of per-replicate outcomes, which merge without loss."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.montecarlo.layout import SUMMED_ROWS
from jaxfdr.numerics.fusion import computed_once

_BINS = 1 << 14


def _products(rows: Array) -> Array:
    def at_once(rows: Array) -> Array:
        return rows @ rows.mT

    def row_by_row(rows: Array) -> Array:
        return lax.map(lambda row: rows @ row, rows)

    # On a CPU, a general product of so few rows costs more to set up than to do.
    is_small = rows.ndim == 2 and len(rows) <= 20
    return lax.platform_dependent(rows, cpu=row_by_row if is_small else at_once, default=at_once)


class Moments(NamedTuple):
    """Float64 throughout, so that sums of counts are exact. Holds JAX or NumPy arrays."""

    size: Any
    sums: Any
    products: Any

    @staticmethod
    def empty(*shape: int) -> "Moments":
        """No replicates of variables with this shape. Products are taken along its last axis only."""
        return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.zeros((*shape, shape[-1])))

    @staticmethod
    def of(values: Array, counted: Array) -> "Moments":
        """The moments of the replicates, along the last axis of `values`, that `counted` marks."""
        weights = counted.astype(jnp.float64)
        size = weights @ weights
        sums = jnp.where(counted, values, 0) @ weights
        centred = jnp.where(counted, values - (sums / size)[..., None], 0)
        return Moments(size, sums, _products(centred))

    def including(self, values: Array, counted: Array) -> "Moments":
        return self.merged(Moments.of(values, counted))

    def at(self, index: np.ndarray) -> "Moments":
        """The moments of these variables. The sums take the shape of `index`."""
        return Moments(self.size, self.sums[index], self.products[np.ix_(index.ravel(), index.ravel())])

    def merged(self, other: "Moments") -> "Moments":
        """Chan's update. `other` must not be empty."""
        size = self.size + other.size
        gap = other.sums / other.size - self.sums / self.size.clip(1)
        between = gap[..., :, None] * gap[..., None, :] * (self.size * other.size / size)
        return Moments(size, self.sums + other.sums, self.products + other.products + between)


class LaneMoments(NamedTuple):
    """`Moments` on their way, for a CPU: a vector of sums for each, so that no block adds across its lanes.

    They are taken about the first replicate's values, which keeps the products from cancelling.
    """

    origin: Any
    size: Any
    sums: Any
    products: Any

    @staticmethod
    def empty(variables: int, lanes: int) -> "LaneMoments":
        width = min(lanes, max(8, lanes // SUMMED_ROWS))
        return LaneMoments(
            *map(jnp.zeros, [variables, width, (variables, width), (variables, variables, width)])
        )

    def including(self, values: Array, counted: Array) -> "LaneMoments":
        origin = jnp.where(self.size[0] > 0, self.origin, values[:, 0])
        shape = -1, len(self.size)
        gaps = computed_once(jnp.where(counted[None], values - origin[:, None], 0)).reshape(
            len(values), *shape
        )
        return LaneMoments(
            origin,
            self.size + counted.reshape(shape).sum(0, dtype=float),
            self.sums + gaps.sum(1),
            self.products + (gaps[:, None] * gaps[None]).sum(2),
        )

    def total(self) -> Moments:
        size, sums = self.size.sum(), self.sums.sum(-1)
        products = self.products.sum(-1) - sums[:, None] * sums[None] / size
        return Moments(size, sums + size * self.origin, products)


class Histogram(NamedTuple):
    """For each procedure, how many shares in [0, 1] fell in each bin, and the largest one there.

    Fractions with denominators up to 128 get a bin each, so their quantiles are exact.
    """

    counts: Any
    largest: Any

    @staticmethod
    def empty(procedures: int) -> "Histogram":
        return Histogram(*jnp.zeros((2, procedures, _BINS + 1)))

    def including(self, shares: Array, counted: Array) -> "Histogram":
        cells = jnp.arange(len(shares))[:, None], jnp.ceil(shares * _BINS).astype(jnp.int32)
        return Histogram(
            self.counts.at[cells].add(counted), self.largest.at[cells].max(jnp.where(counted, shares, 0))
        )

    def merged(self, other: "Histogram") -> "Histogram":
        return Histogram(self.counts + other.counts, np.maximum(self.largest, other.largest))

    def order_statistic(self, procedure: int, rank: int) -> float:
        """The rank-th smallest share, counted from 1; past either end, the bound on that side."""
        place = np.searchsorted(np.cumsum(self.counts[procedure]), rank)
        return 1.0 if place > _BINS else float(self.largest[procedure, place]) if rank > 0 else 0.0


class Summary(NamedTuple):
    """All that is kept of a run of replicates. `fault` is the code of an error in one of them, or 0.

    A stratified run takes its means from the sums of its `series`.
    """

    moments: Any
    histogram: Histogram | None
    fault: Any = 0
    series: Any = None

    def merged(self, other: "Summary") -> "Summary":
        histogram = self.histogram and other.histogram and self.histogram.merged(other.histogram)
        series = None if self.series is None else self.series + other.series
        return Summary(self.moments.merged(other.moments), histogram, max(self.fault, other.fault), series)
