"""Binomial counts, drawn from a table that leaves out only a stated chance on each side."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.numerics.draws import Draws

_SHORTEST_TABLE = 1024  # so that a sweep seldom changes its shape


class Count(NamedTuple):
    """`fewest`, plus the index at which a uniform falls in `cdf` if there is one."""

    fewest: Any
    cdf: Any = None

    def draw(self, draws: Draws) -> Array:
        """A count for each lane, or one for all if it is fixed."""
        if self.cdf is None:
            return jnp.asarray(self.fewest)[None]
        return self.fewest + jnp.searchsorted(self.cdf, draws.at(0, 1).uniform()[0]).astype(jnp.int64)


def binomial_range(trials: int, prob: float, failure: float) -> tuple[int, int]:
    """Counts that a binomial passes with chance at most `failure` each, by Bernstein's inequality."""
    mean, log_odds = trials * prob, -math.log(failure)
    variance = mean * (1 - prob)
    margin = log_odds / 3 + math.sqrt(log_odds**2 / 9 + 2 * log_odds * variance) if variance else 0
    return max(0, math.floor(mean - margin)), min(trials, math.ceil(mean + margin))


def binomial_count(trials: int, prob: float, fewest: int, most: int) -> Count:
    """The binomial law on the counts from `fewest` to `most`."""
    counts = np.arange(fewest, most, dtype=float)
    # Ratios of neighbouring masses stay accurate where their log-gamma functions would cancel.
    log_masses = np.append(0, np.cumsum(np.log((trials - counts) * prob / ((counts + 1) * (1 - prob)))))
    cdf = np.cumsum(np.exp(log_masses - log_masses.max()))
    size = max(_SHORTEST_TABLE, 1 << len(counts).bit_length())
    return Count(fewest, np.pad(cdf / cdf[-1], (0, size - len(cdf)), constant_values=1))
