"""Exact outcomes of cutoff rules under independence.

How many tests of each group lie beyond cutoff j is a Markov chain in j, with binomial moves.
A step rule stops that chain where the total meets j.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxfdr import gaussian
from jaxfdr.analytic.groups import Groups, Rates, reciprocal_rule
from jaxfdr.errors import InputError
from jaxfdr.procedures.selectors import CutoffRule, StepUpRule

_LOG_ODDS = 46  # each count that is cut off has a chance below exp(-46) = 1e-20
_NEGLIGIBLE = 1e-20
_MOST_RANKS = 4096
_MOST_WORK = 1e12


class Totals(NamedTuple):
    """The expected outcomes that depend on the decisions."""

    loss: Array
    rejections: Array
    false_rejections: Array
    false_share: Array
    any_false: Array


class Sizes(NamedTuple):
    """The ranks that the chain covers, and the counts that it holds for each of two groups."""

    ranks: int
    first: int
    second: int


def _rates(groups: Groups, rule: CutoffRule, ranks: Array) -> Rates:
    n = groups.counts.sum()
    levels = jnp.broadcast_to(rule.level(jnp.minimum(ranks, n), n), ranks.shape)
    cutoffs = gaussian.finite_cutoff(jnp.maximum(levels, gaussian.SMALLEST_LEVEL), rule.sides)
    return groups.rates(cutoffs, rule.sides, rule.shrinkage(jnp.ones(())))


def _log_complement(chance: Array) -> Array:
    return jnp.log1p(-jnp.clip(chance, 0, 1 - 2.0**-53))


def _ratio(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > 1e-140, whole, 1)


def single_step_loss(groups: Groups, rule: CutoffRule) -> Array:
    """The risk alone."""
    rates = _rates(groups, rule, jnp.ones(1))
    return groups.counts @ (rates.kept_loss + rates.missed_loss)[0]


def single_step(groups: Groups, rule: CutoffRule) -> Totals:
    """Closed forms, for any number of groups."""
    rates, counts = Rates(*(field[0] for field in _rates(groups, rule, jnp.ones(1)))), groups.counts

    def weighted_false(x: Array) -> Array:
        """E[V exp(-x R)]."""
        logs = _log_complement(-rates.power * jnp.expm1(-x))
        return (counts * rates.false) @ jnp.exp(counts @ logs - logs - x)

    nodes, weights = reciprocal_rule(counts.sum(), 128)
    false_share, any_false = (
        lax.map(weighted_false, nodes) @ weights,
        -jnp.expm1(counts @ _log_complement(rates.false)),
    )
    return Totals(
        single_step_loss(groups, rule),
        counts @ rates.power,
        counts @ rates.false,
        false_share,
        any_false,
    )


@jax.jit
def _count_ceilings(groups: Groups, rule: CutoffRule, ranks: Array) -> Array:
    """By Bernstein's inequality, counts beyond each cutoff that each group all but never exceeds."""
    rates = _rates(groups, rule, ranks)
    means = groups.counts * rates.power
    margin = _LOG_ODDS / 3 + jnp.sqrt(_LOG_ODDS**2 / 9 + 2 * _LOG_ODDS * means * jnp.abs(rates.miss))
    return jnp.minimum(jnp.ceil(means + margin), groups.counts)


def chain_sizes(groups: Groups, rule: CutoffRule) -> Sizes:
    """Sizes that lose a negligible mass, rounded up so that nearby settings share compiled code."""
    n = float(groups.counts.sum())
    ends = np.minimum(np.append(np.arange(1.0, 1025), np.geomspace(1025, max(n, 1025), 2048).round()), n)
    ceilings = np.asarray(_count_ceilings(groups, rule, ends))
    last = np.flatnonzero(ceilings.sum(1) >= np.append(1, np.minimum(ends[:-1] + 1, n))).max(initial=0)
    needed = [ends[last], *(ceilings[last] + 1), 1][:3]
    sizes = Sizes(*(_round_up(size) for size in needed))
    if sizes.ranks > _MOST_RANKS or math.prod(sizes) * (sizes.first + sizes.second) > _MOST_WORK:
        raise InputError(
            f"With up to {needed[0]:,.0f} rejections the exact chain is too large; use simulate."
        )
    return sizes


def _round_up(size: float) -> int:
    step = max(32, 1 << max(int(size).bit_length() - 2, 0))
    return 1 if size <= 1 else step * math.ceil(size / step)


def _log_falling(count: Array, size: int) -> Array:
    """log(count! / (count - c)!) for each c below `size`; far below 0 where c exceeds the count."""
    left = count - jnp.arange(size - 1)
    return jnp.append(0, jnp.cumsum(jnp.where(left > 0, jnp.log(jnp.maximum(left, 1)), -1e4)))


def _binomial(log_ways: Array, hits: Any, misses: Any, chance: Array) -> Array:
    logs = log_ways + hits * jnp.log(jnp.clip(chance, 1e-140, 1)) + misses * _log_complement(chance)
    return jnp.exp(jnp.where((hits >= 0) & (misses >= 0), logs, -jnp.inf))


def _while_alive(step: Any, mass_of: Any, start: Any, inputs: Any, reverse: bool) -> Any:
    """Scans `step`, and skips it once the chain has all but stopped."""

    def guarded(state: Any, each: Any) -> tuple[Any, None]:
        return lax.cond(mass_of(state) > _NEGLIGIBLE, step, lambda state, _: state, state, each), None

    return lax.scan(jax.checkpoint(guarded, prevent_cse=False), start, inputs, reverse=reverse)[0]


def within_reach(means: Any, sides: int) -> Any:
    """Means past 50 are always rejected, at the same risk. Held there, their squares cannot swamp it."""
    return means.clip(-50 if sides == 2 else None, 50)


def step_rule(groups: Groups, rule: CutoffRule, sizes: Sizes) -> Totals:
    """A step-up or step-down rule, for one or two groups."""
    if len(groups.counts) == 1:
        groups = Groups(jnp.append(groups.counts, 0), *(jnp.tile(part, (2, 1)) for part in groups[1:]))
    groups = groups._replace(atoms=within_reach(groups.atoms, rule.sides))
    ranks = jnp.arange(1.0, sizes.ranks + 1)
    energies = (groups.weights * groups.atoms**2).sum(1)
    # Rank 0 has an infinite cutoff.
    nothing = Rates(jnp.zeros(2), jnp.ones(2), jnp.zeros(2), jnp.zeros(2), energies)
    rates = _rates(groups, rule, ranks)
    before = jax.tree.map(lambda first, rest: jnp.vstack([first, rest[:-1]]), nothing, rates)
    walk = _step_up if isinstance(rule, StepUpRule) else _step_down
    totals = walk(groups.counts, energies, ranks, rates, before, sizes[1:])
    return totals._replace(loss=groups.counts @ energies + totals.loss)


def _step_up(
    counts: Array, energies: Array, ranks: Array, rates: Rates, before: Rates, shape: tuple[int, ...]
) -> Totals:
    """Walks down the ranks, thinning the counts. `loss` is the change from rejecting nothing."""
    axes = [jnp.arange(float(size)) for size in shape]
    ways = [gammaln(c + 1)[:, None] - gammaln(c + 1) - gammaln(jnp.abs(c[:, None] - c) + 1) for c in axes]
    first, second = axes[0][:, None], axes[1]

    def step(state: tuple[Array, Array], each: tuple[Array, Rates, Rates]) -> tuple[Array, Array]:
        (mass, totals), (rank, here, stricter) = state, each
        stopped = jnp.where(first + second >= rank, mass, 0)
        # Given their number, the rejected tests of a group are iid beyond the cutoff.
        rejected = jnp.array([(stopped * first).sum(), (stopped * second).sum()])
        false = _ratio(here.false, here.power)
        gain = _ratio(here.kept_loss + here.missed_loss - energies, here.power)
        any_false = -jnp.expm1(first * _log_complement(false[0]) + second * _log_complement(false[1]))
        found = [
            rejected @ gain,
            rejected.sum(),
            rejected @ false,
            rejected @ false / rank,
            (stopped * any_false).sum(),
        ]
        staying = _ratio(stricter.power, here.power)
        moves = [_binomial(ways[g], c, c[:, None] - c, staying[g]) for g, c in enumerate(axes)]
        return moves[0].T @ (mass - stopped) @ moves[1], totals + jnp.array(found)

    start = [
        _binomial(_log_falling(counts[g], len(c)) - gammaln(c + 1), c, counts[g] - c, rates.power[-1, g])
        for g, c in enumerate(axes)
    ]
    state = jnp.outer(start[0], start[1]), jnp.zeros(len(Totals._fields))
    return Totals(
        *_while_alive(step, lambda state: state[0].sum(), state, (ranks, rates, before), reverse=True)[1]
    )


def _step_down(
    counts: Array, energies: Array, ranks: Array, rates: Rates, before: Rates, shape: tuple[int, ...]
) -> Totals:
    """Walks up the ranks. A test that passes a cutoff while the chain is alive is rejected.

    Beside the mass of each state it carries the mass weighted by V, and the mass with V > 0.
    """
    axes = [jnp.arange(float(size)) for size in shape]
    falling = [_log_falling(counts[g], len(c)) for g, c in enumerate(axes)]
    added = [c - c[:, None] for c in axes]
    ways = [f - f[:, None] - gammaln(jnp.abs(d) + 1) for f, d in zip(falling, added, strict=True)]
    ways = [jnp.where(c[:, None] <= counts[g], jnp.minimum(ways[g], 1e6), 0) for g, c in enumerate(axes)]
    size = axes[0][:, None] + axes[1]

    def closed(masses: Array, stopped: Any) -> Array:
        _, false, any_false = jnp.where(stopped, masses, 0)
        return jnp.array([0, 0, 0, (false / jnp.maximum(size, 1)).sum(), any_false.sum()])

    def step(state: tuple[Array, Array], each: tuple[Array, Rates, Rates]) -> tuple[Array, Array]:
        (masses, totals), (rank, here, stricter) = state, each
        entering = Rates(*(now - earlier for now, earlier in zip(here, stricter, strict=True)))
        chance = jnp.where(stricter.power < 0.5, entering.power, -entering.miss)
        waiting = jnp.array(
            [masses[0].sum(1) @ (counts[0] - axes[0]), masses[0].sum(0) @ (counts[1] - axes[1])]
        )
        hazard, false = _ratio(chance, stricter.miss), jnp.clip(_ratio(entering.false, chance), 0, 1)
        gain = _ratio(entering.kept_loss + entering.missed_loss, jnp.maximum(stricter.miss, 1e-12))
        found = [waiting @ gain, waiting @ hazard, waiting @ (hazard * false), 0, 0]
        for g in (1, 0):
            move = _binomial(ways[g], added[g], counts[g] - axes[g], hazard[g])
            some_false = -jnp.expm1(jnp.abs(added[g]) * _log_complement(false[g]))
            mass, _, any_false = masses
            extra = (
                jnp.zeros_like(mass),
                mass @ (move * added[g] * false[g]),
                (mass - any_false) @ (move * some_false),
            )
            masses = (masses @ move + jnp.stack(extra)).mT
        return jnp.where(size < rank, 0, masses), totals + jnp.array(found) + closed(masses, size < rank)

    state = jnp.zeros((3, *shape)).at[0, 0, 0].set(1), jnp.zeros(len(Totals._fields))
    masses, totals = _while_alive(
        step, lambda state: state[0][0].sum(), state, (ranks, rates, before), reverse=False
    )
    return Totals(*(totals + closed(masses, True)))
