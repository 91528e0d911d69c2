"""How deep the tail path must draw, by a proven bound.

Except with probability `FAILURE`, every sorted null p-value lies above a known floor, and the signals
are no more than a known count. Procedures reject more when p-values fall. So none rejects past the
rank at which it stops when all those signals have p = 0 and all nulls sit on the floor.
Storey's rule stops no later than BH does at q over the least share of nulls that it can estimate.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.evidence import Signals
from jaxfdr.montecarlo.layout import MOST_STORED_TESTS, Demand, require_storable
from jaxfdr.montecarlo.tail import Tail
from jaxfdr.montecarlo.tail_sizes import Count, binomial_count, binomial_range
from jaxfdr.numerics import gaussian
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.batteries import BH
from jaxfdr.procedures.scores import signed_square

#: The chance that the bound fails in a replicate: once in 10^18.
FAILURE = 1e-18
_SPANS = 4096
_EACH_FAILURE = FAILURE / (_SPANS + 4)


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
def _deepest_level(rule: Any, n: Any, ends: Any, floors: Any) -> Any:
    """A two-sided p-value above which `rule` rejects nothing, if no span of ranks is below its floor."""
    largest = rule.largest_size(n) if rule.form is Form.PENALIZED else None
    ends = jnp.clip(ends, 1, n if largest is None else largest)
    levels = jnp.broadcast_to(rule.level(ends, n), ends.shape)
    if rule.form is Form.PENALIZED:
        # Past the span where this running gain peaks, no further ranks can pay for themselves.
        gains = signed_square(gaussian.cutoff(floors, rule.sides)) - rule.price(ends, n)
        deepest = levels[jnp.argmax(jnp.cumsum(jnp.diff(ends, prepend=ends[0]) * gains))]
    else:
        deepest = jnp.where(floors <= levels, levels, 0).max()
    return jnp.minimum(deepest * 2 / rule.sides, 1)


@jax.jit
def _least_null_share(rule: Any, n: Any, fewest_above: Any) -> Any:
    # The estimate rises with the count, except that it falls back to 1 or more where nothing is seen.
    return jnp.minimum(rule.null_share(lambda _: jnp.maximum(fewest_above, 1), n), 1)


def _bounded_binomial(trials: int, prob: float) -> tuple[Count, int]:
    """A binomial count, and the most that it is."""
    fewest, most = binomial_range(trials, prob, _EACH_FAILURE)
    if most - fewest > MOST_STORED_TESTS:
        raise InputError(f"A random count among {trials:.3g} tests varies too much to draw; use a smaller n.")
    return binomial_count(trials, prob, fewest, most), most


def plan_tail(signals: Signals, procedures: Sequence[Any]) -> tuple[Tail, Demand] | None:
    """What the tail path draws and the room that it needs, or None if a rejection can pass the ceiling."""
    n = signals.source.n
    count, most = Count(signals.trials), signals.trials
    if signals.prob is not None:
        require_storable(round(signals.trials * signals.prob))
        count, most = _bounded_binomial(signals.trials, signals.prob)
    ceiling = next((each.counted_level for each in procedures if each.form is Form.ADAPTIVE), 1.0)
    below, most_below = (None, n - count.fewest) if ceiling == 1 else _bounded_binomial(n - most, ceiling)
    starts, floors = _pvalue_floors(n)
    # The first span holds the signals; each later one ends just before the next starts.
    spans = most + starts - 1, np.append(0, np.minimum(floors[:-1], 1 - 1e-16))

    def depth_of(procedure: Any) -> float:
        procedure = with_array_leaves(procedure)
        if procedure.form is Form.TWO_STAGE:
            first = float(procedure.stage_rate(0, n))
            second = float(
                procedure.stage_rate(
                    min(depth_of(BH(first, sides=procedure.sides)) * procedure.sides / 2 * n / first, n - 1),
                    n,
                )
            )
            return depth_of(BH(second, sides=procedure.sides)) if second < 1 else 1.0
        if procedure.form is not Form.ADAPTIVE:
            return float(_deepest_level(procedure, np.float64(n), *spans))
        share = _least_null_share(procedure, np.float64(n), np.float64(n - most - most_below))
        q = float(procedure.rate(n)) / float(share)
        depth = depth_of(BH(q)) if q < 1 else 1.0
        return min(depth, float(procedure.highest_level))

    depth = max(map(depth_of, procedures))
    if depth > ceiling:
        return None
    nulls = int(np.min(starts[floors > depth], initial=most_below))
    require_storable(most + nulls)
    return Tail(count, depth, below, ceiling), Demand(most, nulls, most + nulls)
