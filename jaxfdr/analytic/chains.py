"""Exact outcomes of step-up and step-down rules under independence, for one or two groups of tests.

How many tests of each group lie beyond cutoff j is a Markov chain in j, with binomial moves.
A step rule stops that chain where the total meets j.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxfdr.analytic.batteries import Totals, log_complement, rates_at
from jaxfdr.core.errors import InputError
from jaxfdr.models.groups import FAR, GroupLaw, Rates
from jaxfdr.numerics.elementary import aligned
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.selectors import CutoffRule

_LOG_ODDS = 46  # each count that is cut off has a chance below exp(-46) = 1e-20
_NEGLIGIBLE = 1e-20
_TINY = 1e-140  # a divisor's square appears in gradients, and must not underflow
_LOG_ZERO = -1e4  # finite, so that differences of it are not NaN
_MOST_RANKS = 4096
_MOST_WORK = 1e12


class Sizes(NamedTuple):
    """The ranks that the chain covers, and the counts that it holds for each of two groups."""

    ranks: int
    first: int
    second: int

    @property
    def work(self) -> int:
        """The multiplications of a walk: at each rank, a matrix product for each group."""
        return math.prod(self) * (self.first + self.second)


class _RankRates(NamedTuple):
    """A rank, with the rates at its cutoff and at that of the rank before."""

    rank: Array
    here: Rates
    stricter: Rates


class _Walk(NamedTuple):
    """Tables over the two counts, whose first is the chance of being there unstopped; the `Totals` so far."""

    masses: Array
    totals: Array


@jax.jit
def _count_ceilings(model: Any, rule: CutoffRule, ranks: Array) -> Array:
    """By Bernstein's inequality, counts beyond each cutoff that each group all but never exceeds."""
    groups = model.group_law().merged()
    rates = rates_at(groups, rule, ranks)
    means = groups.counts[None] * rates.power
    margin = _LOG_ODDS / 3 + jnp.sqrt(_LOG_ODDS**2 / 9 + 2 * _LOG_ODDS * means * jnp.abs(rates.miss))
    return jnp.minimum(jnp.ceil(means + margin), groups.counts[None])


def chain_sizes(model: Any, rule: CutoffRule) -> Sizes:
    """Sizes that lose a negligible mass, rounded up so that nearby settings share compiled code."""
    n = float(model.n)
    # The ranks are cut into a fixed number of stretches: single ranks at first, then ever longer.
    ends = np.minimum(np.append(np.arange(1.0, 1025), np.geomspace(1025, max(n, 1025), 2048).round()), n)
    beginnings = np.append(1, np.minimum(ends[:-1] + 1, n))
    ceilings = np.asarray(_count_ceilings(model, rule, ends))
    # A rule can stop in a stretch only if the count at its loosest cutoff can reach its first rank.
    last = np.flatnonzero(ceilings.sum(1) >= beginnings).max(initial=0)
    states = ceilings[last] + 1
    second = states[1] if len(states) == 2 else 1
    sizes = Sizes(_round_up(ends[last]), _round_up(states[0]), _round_up(second))
    if sizes.ranks > _MOST_RANKS or sizes.work > _MOST_WORK:
        raise InputError(
            f"With up to {ends[last]:,.0f} rejections the exact chain is too large; use simulate."
        )
    return sizes


def _round_up(size: float) -> int:
    """To 1, 32, 64, 96, 128, 192, 256, 384 and so on."""
    step = max(32, 1 << max(int(size).bit_length() - 2, 0))
    return 1 if size <= 1 else step * math.ceil(size / step)


def within_reach(means: Any, sides: int) -> Any:
    """Means past `FAR` are always rejected, at the same risk. Held there, their squares cannot swamp it."""
    return means.clip(-FAR if sides == 2 else None, FAR)


def step_rule(groups: GroupLaw, rule: CutoffRule, sizes: Sizes) -> Totals:
    """Every outcome. The walks give the loss as a change from rejecting nothing."""
    if len(groups.counts) == 1:
        groups = GroupLaw(jnp.append(groups.counts, 0), *(jnp.tile(part, (2, 1)) for part in groups[1:]))
    groups = groups._replace(atoms=within_reach(groups.atoms, rule.sides))
    ranks = jnp.arange(1.0, sizes.ranks + 1)
    rates = rates_at(groups, rule, ranks)
    # Rank 0 has an infinite cutoff.
    zeros = jnp.zeros(2)
    nothing = Rates(zeros, jnp.ones(2), zeros, zeros, groups.energies)
    stricter = jax.tree.map(lambda first, rest: jnp.vstack([first, rest[:-1]]), nothing, rates)
    axes = [jnp.arange(float(size)) for size in (sizes.first, sizes.second)]
    walk = _step_up if rule.form is Form.STEP_UP else _step_down
    totals = walk(groups, _RankRates(ranks, rates, stricter), axes)
    return totals._replace(loss=groups.counts @ groups.energies + totals.loss)


def _differences(values: Array) -> Array:
    """Each value, down the rows, less each, along them."""
    return values[:, None] - values[None]


def _ratio(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > _TINY, whole, 1)


def _log_falling(count: Array, size: int) -> Array:
    """log(count! / (count - c)!) for each c below `size`; far below 0 where c exceeds the count."""
    left = count - jnp.arange(size - 1)
    return jnp.append(0, jnp.cumsum(jnp.where(left > 0, jnp.log(jnp.maximum(left, 1)), _LOG_ZERO)))


def _binomial(log_ways: Array, hits: Any, misses: Any, chance: Array) -> Array:
    log_ways, hits, misses = aligned(log_ways, hits, misses)
    logs = log_ways + hits * jnp.log(jnp.clip(chance, _TINY, 1)) + misses * log_complement(chance)
    return jnp.exp(jnp.where((hits >= 0) & (misses >= 0), logs, -jnp.inf))


def _while_alive(
    step: Callable[[_Walk, _RankRates], _Walk], masses: Array, by_rank: _RankRates, reverse: bool
) -> _Walk:
    """Scans `step`, and skips it once the chain has all but stopped."""

    def guarded(walk: _Walk, at_rank: _RankRates) -> tuple[_Walk, None]:
        return lax.cond(walk.masses[0].sum() > _NEGLIGIBLE, step, lambda walk, _: walk, walk, at_rank), None

    start = _Walk(masses, jnp.zeros(len(Totals._fields)))
    return lax.scan(jax.checkpoint(guarded, prevent_cse=False), start, by_rank, reverse=reverse)[0]


def _step_up(groups: GroupLaw, by_rank: _RankRates, axes: list[Array]) -> Totals:
    """Walks down the ranks, thinning the counts. `axes` lists the counts that each group can have."""
    counts = groups.counts
    energies = groups.energies
    ways = [_differences(gammaln(c + 1)) - gammaln(jnp.abs(_differences(c)) + 1) for c in axes]
    first, second = axes[0][:, None], axes[1][None]

    def step(walk: _Walk, at_rank: _RankRates) -> _Walk:
        rank, here, stricter = at_rank
        mass = walk.masses[0]
        stopped = jnp.where(first + second >= rank, mass, 0)
        # Given their number, the rejected tests of a group are iid beyond the cutoff.
        rejected = jnp.array([(stopped * first).sum(), (stopped * second).sum()])
        false = _ratio(here.false, here.power)
        any_false = -jnp.expm1(first * log_complement(false[0]) + second * log_complement(false[1]))
        found = Totals(
            loss=rejected @ _ratio(here.loss - energies, here.power),
            rejections=rejected.sum(),
            false_rejections=rejected @ false,
            false_share=rejected @ false / rank,
            any_false=(stopped * any_false).sum(),
        )
        staying = _ratio(stricter.power, here.power)
        moves = [_binomial(ways[g], c, _differences(c), staying[g]) for g, c in enumerate(axes)]
        thinned = moves[0].T @ (mass - stopped) @ moves[1]
        return _Walk(thinned[None], walk.totals + jnp.array(found))

    loosest = by_rank.here.power[-1]
    laws = [
        _binomial(_log_falling(counts[g], len(c)) - gammaln(c + 1), c, counts[g] - c, loosest[g])
        for g, c in enumerate(axes)
    ]
    return Totals(*_while_alive(step, jnp.outer(laws[0], laws[1])[None], by_rank, reverse=True).totals)


def _log_ways_to_add(count: Array, axis: Array) -> Array:
    """The log of (count - c choose d - c), for a move from each c on `axis` to each d."""
    falling = _log_falling(count, len(axis))
    ways = -_differences(falling) - gammaln(jnp.abs(_differences(axis)) + 1)
    # Impossible moves get no mass, but their entries must stay finite.
    return jnp.where(axis[:, None] <= count, jnp.minimum(ways, 1e6), 0)


def _moved(masses: Array, move: Array, added: Array, false: Array) -> Array:
    """Moves the last axis of `_step_down`'s tables, where each added test is null with chance `false`."""
    mass, _, any_false = masses
    some_false = -jnp.expm1(jnp.abs(added) * log_complement(false))
    gains = jnp.zeros_like(mass), mass @ (move * added * false), (mass - any_false) @ (move * some_false)
    return masses @ move + jnp.stack(gains)


def _step_down(groups: GroupLaw, by_rank: _RankRates, axes: list[Array]) -> Totals:
    """Walks up the ranks. A test that passes a cutoff while the chain is alive is rejected.

    Beside the mass of each state it carries the mass weighted by V, and the mass with V > 0.
    """
    counts = groups.counts
    added = [-_differences(c) for c in axes]
    ways = [_log_ways_to_add(counts[g], c) for g, c in enumerate(axes)]
    rejections = axes[0][:, None] + axes[1][None]

    def on_stopping(masses: Array, stopped: Any) -> Array:
        """The two totals that are not sums over the tests."""
        _, false, any_false = jnp.where(stopped, masses, 0)
        return jnp.array([0, 0, 0, (false / jnp.maximum(rejections, 1)).sum(), any_false.sum()])

    def step(walk: _Walk, at_rank: _RankRates) -> _Walk:
        rank, here, stricter = at_rank
        masses = walk.masses
        entering = jax.tree.map(jnp.subtract, here, stricter)
        # The chance of lying between the two cutoffs, from whichever tails are too small to cancel.
        chance = jnp.where(stricter.power < 0.5, entering.power, -entering.miss)
        hazard = _ratio(chance, stricter.miss)
        false = jnp.clip(_ratio(entering.false, chance), 0, 1)
        gain = _ratio(entering.loss, jnp.maximum(stricter.miss, 1e-12))
        waiting = jnp.array([masses[0].sum(1 - g) @ (counts[g] - c) for g, c in enumerate(axes)])
        found = jnp.array([waiting @ gain, waiting @ hazard, waiting @ (hazard * false), 0, 0])
        for g in (1, 0):  # each transpose brings the other group's axis last
            move = _binomial(ways[g], added[g], counts[g] - axes[g], hazard[g])
            masses = _moved(masses, move, added[g], false[g]).mT
        stopped = rejections < rank
        return _Walk(jnp.where(stopped, 0, masses), walk.totals + found + on_stopping(masses, stopped))

    none_rejected = jnp.zeros((3, *rejections.shape)).at[0, 0, 0].set(1)
    end = _while_alive(step, none_rejected, by_rank, reverse=False)
    return Totals(*(end.totals + on_stopping(end.masses, True)))
