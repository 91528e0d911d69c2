"""How deep the tail path must draw, by a proven bound.

Except with probability `FAILURE`, every sorted null p-value lies above a known floor, and the signals
are no more than a known count. Procedures reject more when p-values fall. So none rejects past the
rank at which it stops when all those signals have p = 0 and all nulls sit on the floor.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxfdr import gaussian
from jaxfdr.models.base import Signals
from jaxfdr.montecarlo.layout import Demand, require_storable
from jaxfdr.montecarlo.tail import Tail
from jaxfdr.procedures.base import signed_square
from jaxfdr.procedures.penalized import PenalizedRule
from jaxfdr.procedures.selectors import CutoffRule
from jaxfdr.spec import with_array_leaves

#: The chance that the bound fails in a replicate: once in 10^18.
FAILURE = 1e-18
_SPANS = 4096
_EACH_FAILURE = FAILURE / (_SPANS + 2)


@functools.cache
def _span_starts() -> tuple[np.ndarray, np.ndarray]:
    """Ranks m that start spans of about 1%, and a floor for a Gamma(m) variable at each."""
    starts = np.floor(np.geomspace(1, 2e15, _SPANS))
    return starts, special.gammaincinv(starts, _EACH_FAILURE)


@functools.lru_cache(maxsize=64)
def _pvalue_floors(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The ranks m, and a floor for the m-th smallest U of at most n uniforms."""
    starts, gamma_floors = _span_starts()
    if n <= 10**6:  # SciPy's beta quantile fails for a far larger n
        ranks, index = np.unique(np.minimum(starts, n), return_inverse=True)
        return starts, special.betaincinv(ranks, n + 1 - ranks, _EACH_FAILURE)[index]
    # -n log(1 - U) is at least Gamma(m). Chernoff's bound is tighter where m is a large share of n.
    chernoff = (starts - np.sqrt(-2 * starts * math.log(_EACH_FAILURE))) / n
    return starts, np.maximum(-np.expm1(-gamma_floors / n), chernoff)


@jax.jit
def _deepest_level(rule: CutoffRule, n: Any, ends: Any, floors: Any) -> Any:
    """A two-sided p-value above which `rule` rejects nothing, if no span of ranks is below its floor."""
    largest = rule.largest_size(n) if isinstance(rule, PenalizedRule) else None
    ends = jnp.clip(ends, 1, n if largest is None else largest)
    levels = jnp.broadcast_to(rule.level(ends, n), ends.shape)
    if isinstance(rule, PenalizedRule):
        # Past the span where this running gain peaks, no further ranks can pay for themselves.
        gains = signed_square(gaussian.cutoff(floors, rule.sides)) - rule.price(ends, n)
        deepest = levels[jnp.argmax(jnp.cumsum(jnp.diff(ends, prepend=ends[0]) * gains))]
    else:
        deepest = jnp.where(floors <= levels, levels, 0).max()
    return jnp.minimum(deepest * 2 / rule.sides, 1)


def _signal_range(signals: Signals) -> tuple[int, int]:
    if signals.prob is None:
        return signals.trials, signals.trials
    # Bernstein's inequality, on each side.
    mean, log_odds = signals.trials * signals.prob, -math.log(_EACH_FAILURE)
    margin = log_odds / 3 + math.sqrt(log_odds**2 / 9 + 2 * log_odds * mean * (1 - signals.prob))
    return max(0, math.floor(mean - margin)), min(signals.trials, math.ceil(mean + margin))


def _binomial_cdf(counts: np.ndarray, trials: int, prob: float) -> np.ndarray:
    below_all = special.betaincc(counts + 1, np.maximum(trials - counts, 1), prob)
    return np.where(counts < trials, below_all, 1.0)


def plan_tail(signals: Signals, rules: Sequence[CutoffRule]) -> tuple[Tail, Demand]:
    """What the tail path draws for these rules, and the room that a replicate then needs."""
    n = signals.source.n
    fewest, most = _signal_range(signals)
    starts, floors = _pvalue_floors(n)
    # The first span holds the signals; each later one ends just before the next starts.
    spans = most + starts - 1, np.append(0, np.minimum(floors[:-1], 1 - 1e-16))
    depth = max(float(_deepest_level(with_array_leaves(rule), np.float64(n), *spans)) for rule in rules)
    nulls = int(np.min(starts[floors > depth], initial=n - fewest))
    require_storable(most + nulls)
    cdf = None
    if signals.prob is not None:
        size = 1024 if most - fewest < 1024 else 1 << (most - fewest).bit_length()
        cdf = _binomial_cdf(np.arange(fewest, fewest + size, dtype=float), signals.trials, signals.prob)
    return Tail(fewest, cdf, depth), Demand(most, nulls, most + nulls)
