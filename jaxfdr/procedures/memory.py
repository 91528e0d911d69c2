"""How a stream recalls its past rewards, to find the sum of the shares of them that are due now.

The totals of many streams lie along a last axis. A reward's age is the number of tests charged since.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.numerics.elementary import exp2

_FIT_TOLERANCE = 1e-8


class Memory(NamedTuple):
    """Running totals that decay at these `rates` recall a reward for `horizon` tests.

    Without rates, there is a total for each age.
    """

    horizon: int
    rates: tuple[float, ...] = ()

    @staticmethod
    def long(horizon: int, spacing: float = 0.4, fastest: float = 2.5) -> "Memory":
        return Memory(horizon, tuple(np.exp(np.arange(np.log(0.02 / horizon), fastest, spacing)).tolist()))

    @staticmethod
    def short(horizon: int, size: int) -> "Memory":
        # The rates are geometric down to 1 / horizon. Slower ones differ little, so they are evenly spaced.
        slow = 1.5 / horizon
        rates = slow * np.sinh(np.linspace(0.2, np.arcsinh(10 / slow), size))
        return Memory(horizon, tuple(rates.tolist()))


#: Gives each share to a relative 3e-9. A saved `LiveStream` holds totals at these rates, so they must stay.
LONG_MEMORY = Memory.long(10**9)
#: For simulation. They give each share to 5e-8.
SHORT_MEMORIES = tuple(Memory.short(16_384 * 25**k, 31 + 8 * k) for k in range(3))


def _fitted_weights(shares: Callable[[Any], Any], memory: Memory) -> np.ndarray:
    lags = np.unique(np.geomspace(1, memory.horizon, 2000).round())
    basis = np.column_stack([np.exp(-np.outer(lags - 1, memory.rates)), lags == 1]) / shares(lags)[:, None]
    scales = basis.max(0)
    return np.linalg.lstsq(basis / scales, np.ones(len(lags)), rcond=1e-11)[0] / scales


#: Weights c with shares(j) = Σ c exp(-rate (j - 1)) for j up to the horizon. The last rate is infinite.
#: A sum over all past rewards then needs a fixed number of running totals, however long the stream.
exponential_weights = functools.cache(_fitted_weights)


def memory_for_table(length: int) -> Memory:
    """The rates at which to try a user's shares. They may fall more steeply than the usual ones."""
    return Memory.long(length, spacing=0.33, fastest=3.0)


def weights_for_table(table: np.ndarray) -> np.ndarray | None:
    """`exponential_weights` for positive shares that do not rise, unless they would miss any of them."""
    memory = memory_for_table(len(table))
    if len(table) <= 2 * len(memory.rates) or table[-1] < 1e-100:
        return None
    weights = _fitted_weights(lambda lags: table[lags.astype(int) - 1], memory)
    # With ages a × width + b, all the sums are one product of two small matrices.
    width = int(np.sqrt(len(table))) + 1
    fine, coarse = (np.exp(-np.outer(np.arange(width) * step, memory.rates)) for step in (1, width))
    fitted = np.einsum("ak,bk->ab", coarse * weights[:-1], fine).ravel()[: len(table)]
    fitted[0] += weights[-1]
    return weights if np.abs(fitted / table - 1).max() <= _FIT_TOLERANCE else None


def column(values: Any, like: Any) -> Array:
    """A vector with axes added, to stand beside many streams' totals."""
    return jnp.asarray(values).reshape(-1, *[1] * (jnp.ndim(like) - 1))


def pushed(newest: Any, values: Array) -> Array:
    """Moves the values on by one place, which drops the last."""
    return jnp.concatenate([jnp.broadcast_to(newest, values[:1].shape).astype(values.dtype), values[:-1]])


def _weighted_sum(weights: Array, totals: Array) -> Array:
    """The weights are the same for all streams, or else shaped like the totals."""
    return jnp.dot(weights, totals, precision="highest") if weights.ndim == 1 else (weights * totals).sum(0)


class Decaying(NamedTuple):
    """Each total holds every reward, decayed at its own rate."""

    weights: Any
    rates: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.weights)

    def aged(self, totals: Array, charged: Any) -> Array:
        losses = column(np.append(-np.expm1(-np.array(self.rates)), 1), totals)
        return totals - jnp.where(charged, losses, 0) * totals

    def rewarded(self, totals: Array, reward: Array) -> Array:
        return totals + reward[None]

    def due(self, totals: Array, ahead: Array | None = None) -> Array:
        """The sum of the shares, once `ahead` more tests are charged."""
        weights = jnp.array(self.weights, float)
        if ahead is not None:
            halvings = column(np.append(self.rates, 2048) / np.log(2), ahead[None])
            weights = column(weights, ahead[None]) * exp2(-halvings * ahead[None].astype(float))
        return _weighted_sum(weights, totals)


class Listed(NamedTuple):
    """Each total holds the rewards of one age. It is exact for any shares, and a step costs its length."""

    shares: Callable[[Array], Array]
    size: int

    def aged(self, totals: Array, charged: Any) -> Array:
        return jnp.where(jnp.asarray(charged)[None], pushed(0, totals), totals)

    def rewarded(self, totals: Array, reward: Array) -> Array:
        return totals + jnp.where(column(jnp.arange(len(totals)), totals) == 0, reward[None], 0)

    def due(self, totals: Array, ahead: Array | None = None) -> Array:
        lags = jnp.arange(1, len(totals) + 1, dtype=jnp.int32)
        return _weighted_sum(
            self.shares(lags if ahead is None else column(lags, ahead[None]) + ahead[None]), totals
        )
