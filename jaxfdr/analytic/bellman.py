"""The most that a process of means can make of a X + b Y, by backward induction over the wealth.

Y is the total risk (or rejections) of an alpha-investing rule. X is that of a rival who sees the same
data: an oracle, a fixed-level test, or a second rule, whose wealth is then a second axis of the state.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.analytic.kernels import one_kernel
from jaxfdr.analytic.wealth_grid import Stencil, WealthGrid
from jaxfdr.models.groups import FAR
from jaxfdr.numerics.elementary import aligned
from jaxfdr.numerics.gaussian import testimator
from jaxfdr.numerics.runtime import computed_once, tuned_jit

_GROUP = 8  # every table of means has a multiple of this many rows
_INDEX_BITS = 12
_PAST_CUTOFF = 6  # beyond this a mean is as good as `FAR`
_BELOW_ONE = 1 - 2.0**-24  # stays below the oracle's cutoff in a float32 policy too
_LOWEST_CUTOFF = -8.3  # of a one-sided level short of 1


class FixedTest(NamedTuple):
    """A test at a fixed level, and how far it moves a rejected y toward 0."""

    cutoff: Array
    shrinkage: Array


class Terms(NamedTuple):
    """What one test adds to X and Y, and each side's chance of rejecting, broadcast against the states."""

    x: Array
    y: Array
    rival_power: Array
    power: Array


class Branches(NamedTuple):
    """The later (X, Y) if neither side rejects, and what each unit of either side's power adds to it."""

    neither: Array
    rival_stake: Array | None
    stake: Array

    def after(self, test: Terms) -> Array:
        """(X, Y) with one more test in front."""
        totals = self.neither + jnp.stack([test.x, test.y]) + test.power[None] * self.stake
        return totals if self.rival_stake is None else totals + test.rival_power[None] * self.rival_stake


class BellmanProblem(eqx.Module):
    """A `rival` of None is the oracle. Negative means are tried if it is `signed`."""

    rule: WealthGrid
    rival: WealthGrid | FixedTest | None
    counts_rejections: bool = eqx.field(static=True)
    signed: bool = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, int]:
        """States are (rival's wealth, rule's wealth)."""
        return len(self.rival.cutoff) if isinstance(self.rival, WealthGrid) else 1, len(self.rule.cutoff)

    def no_totals(self) -> Array:
        """(X, Y) in each state when no test is left."""
        return jnp.zeros((2, *self.shape))

    def terms(self, mean: Array, cutoffs: list[Array] | None = None) -> Terms:
        """At the grids' nodes, or at these `cutoffs` of the sides that have a wealth, the rule's last."""
        sides = self.rule.sides
        power, risk = testimator(mean, cutoffs[-1] if cutoffs else self.rule.cutoff, sides)
        if self.rival is None:
            rival_power = (jnp.abs(mean) >= 1).astype(float)
            rival_risk = jnp.minimum(mean * mean, 1)
        elif isinstance(self.rival, WealthGrid):
            rival_cutoff = cutoffs[0] if cutoffs else self.rival.cutoff[:, None]
            rival_power, rival_risk = testimator(mean, rival_cutoff, sides)
        else:
            rival_power, rival_risk = testimator(mean, self.rival.cutoff, sides, self.rival.shrinkage)
        x, y = (rival_power, power) if self.counts_rejections else (rival_risk, risk)
        return Terms(x, y, rival_power, power)

    def branches(self, totals: Array) -> Branches:
        missed, rejected = _along(2, totals, self.rule.missed, self.rule.rejected)
        if not isinstance(self.rival, WealthGrid):
            return Branches(missed, None, rejected - missed)
        neither, rival_alone = _along(1, missed, self.rival.missed, self.rival.rejected)
        rule_alone, both = _along(1, rejected, self.rival.missed, self.rival.rejected)
        # The two see one y, so the one with the higher cutoff never rejects alone.
        leads = self.rival.cutoff[:, None] < self.rule.cutoff[None]
        rival_stake = jnp.where(leads, rival_alone - neither, both - rule_alone)
        return Branches(neither, rival_stake, both - neither - rival_stake)

    def start(self, totals: Array) -> Array:
        """(X, Y) at the starting wealths."""
        totals = self.rule.start(totals.T)[0]
        return (self.rival.start(totals) if isinstance(self.rival, WealthGrid) else totals)[0]

    def highest_cutoff(self, xp: ModuleType = jnp) -> Array:
        """At least 1. Outside `jit`, NumPy as `xp` spares compiling for each size."""
        cutoffs = [xp.asarray(side.cutoff).max() for side in (self.rule, self.rival) if side is not None]
        return functools.reduce(xp.maximum, cutoffs, xp.ones(()))


def _along(axis: int, totals: Array, *stencils: Stencil) -> list[Array]:
    """Interpolates along an axis. XLA gathers fast only when it takes whole rows of a stored matrix."""
    moved = jnp.moveaxis(totals, axis, 0)
    rows = computed_once(moved.reshape(len(moved), -1))
    return [jnp.moveaxis(computed_once(stencil(rows)).reshape(moved.shape), 0, axis) for stencil in stencils]


def _best(gains: Array) -> tuple[Array, Array]:
    """Max and argmax along axis 0. With the index in each float's lowest bits, one pass gives both."""
    mask = (1 << _INDEX_BITS) - 1
    indices = jnp.arange(len(gains))[:, None, None]
    # The offset keeps a zero from turning into a subnormal number, which would be flushed.
    tagged = (lax.bitcast_convert_type(gains + 1e-200, jnp.int64) & ~mask) | indices
    floats = lax.bitcast_convert_type(tagged, jnp.float64).reshape(_GROUP, -1, *gains.shape[1:])
    best = functools.reduce(jnp.maximum, floats.max(0))
    return best, (lax.bitcast_convert_type(best, jnp.int64) & mask).astype(jnp.int32)


def _pick(table: Array, index: Array) -> Array:
    """`table[index]` for each state, where the table may be the same along an axis of the states."""
    states = table[0].size
    flat = index * states + jnp.arange(states, dtype=jnp.int32).reshape(table.shape[1:])
    return table.ravel().at[flat.astype(jnp.uint32)].get(mode="promise_in_bounds")


def policy_totals(bellman: BellmanProblem, policy: Array) -> Array:
    """(X, Y) under a given mean for each test and state. It is differentiable in the grids."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step_back(totals: Array, means: Array) -> tuple[Array, None]:
        return bellman.branches(totals).after(bellman.terms(means.astype(float))), None

    return bellman.start(lax.scan(step_back, bellman.no_totals(), policy, reverse=True)[0])


class _Offer(NamedTuple):
    """What each mean earns at once from one side, and that side's power: shaped (means, *states)."""

    reward: Array
    power: Array


def _offers(bellman: BellmanProblem, direction: Array, means: Array) -> list[_Offer]:
    """One offer for each side that has a wealth, the rule's first. Kept apart, each spans one axis."""
    a, b = direction
    test = bellman.terms(means[:, None, None])
    if isinstance(bellman.rival, WealthGrid):
        return [_Offer(b * test.y, test.power), _Offer(a * test.x, test.rival_power)]
    return [_Offer(a * test.x + b * test.y, test.power)]


def _gains(offers: list[_Offer], worths: list[Array]) -> Array:
    """The part of a X + b Y that depends on the mean, given what each side's rejection is worth later."""
    sides = (
        offer.reward + jnp.multiply(*aligned(offer.power, worth))
        for offer, worth in zip(offers, worths, strict=True)
    )
    return functools.reduce(jnp.add, sides)


def _peak(offers: list[_Offer], worths: list[Array]) -> tuple[Array, Array]:
    """The best gain over evenly spaced means, and its fractional index, by a parabola through three."""
    gains = _gains(offers, worths)
    middle = jnp.clip(_best(gains)[1], 1, len(gains) - 2)

    def gain_at(index: Array) -> Array:
        return _gains(jax.tree.map(lambda table: _pick(table, index), offers), worths)

    left, centre, right = (gain_at(middle + k) for k in (-1, 0, 1))
    slope = (right - left) / 2
    bend = 2 * centre - left - right
    offset = jnp.clip(slope / jnp.maximum(bend, 1e-300), -1, 1)
    return centre + offset * (slope - offset * bend / 2), middle + offset


class Solution(NamedTuple):
    """(X, Y) under the best process, and its mean by test and state."""

    totals: Array
    policy: Array


def _solve(bellman: BellmanProblem, direction: Array, n: Array, heights: int, kept_steps: int) -> Solution:
    """Tries `heights` means above 1 and a third as many below. Keeps the policy of `kept_steps` tests."""
    a, b = direction
    # The oracle's kink at 1 parts the means into two tables. Small ones and FAR are taken as they
    # stand. Among the rest, a parabola places the peak between the entries.
    small = jnp.concatenate([jnp.linspace(0, _BELOW_ONE, _GROUP * (heights // 24) - 2), jnp.array([1, FAR])])
    large = [jnp.linspace(1, bellman.highest_cutoff() + _PAST_CUTOFF, heights)]
    if bellman.signed:
        small = jnp.concatenate([0 - small, small])
        large.append(jnp.linspace(-1, _LOWEST_CUTOFF - _PAST_CUTOFF, heights))
    small_offers, *large_offers = (_offers(bellman, direction, means) for means in (small, *large))

    def step_back(done: Array, later: Solution) -> Solution:
        branches = bellman.branches(later.totals)
        stakes = [each for each in (branches.stake, branches.rival_stake) if each is not None]
        worths = [computed_once(a * stake[0] + b * stake[1]) for stake in stakes]
        gain, index = _best(_gains(small_offers, worths))
        mean = small[index]
        for means, offers in zip(large, large_offers, strict=True):
            peak, index = _peak(offers, worths)
            mean = jnp.where(peak > gain, means[0] + index * (means[1] - means[0]), mean)
            gain = jnp.maximum(gain, peak)
        mean = computed_once(mean)
        policy = later.policy.at[n - 1 - done].set(mean.astype(jnp.float32)) if kept_steps else later.policy
        return Solution(branches.after(bellman.terms(mean)), policy)

    last = Solution(bellman.no_totals(), jnp.zeros((kept_steps, *bellman.shape), jnp.float32))
    first = lax.fori_loop(0, n, step_back, last)
    return Solution(bellman.start(first.totals), first.policy)


@functools.partial(tuned_jit, static=(3, 4))
def solve(bellman: BellmanProblem, direction: Array, n: Array, heights: int, kept_steps: int) -> Solution:
    """`_solve`, compiled."""
    whole = functools.partial(_solve, heights=heights, kept_steps=kept_steps)
    return one_kernel(whole)(bellman, direction, n)


@tuned_jit
@one_kernel
def two_point_totals(bellman: BellmanProblem, height: Array, chances: Array, n: Array) -> Array:
    """(X, Y) when each mean is `height` with each of these chances, and otherwise 0."""
    null, spike = (bellman.terms(jnp.full(bellman.shape, mean)) for mean in (0.0, height))

    def totals_for(chance: Array) -> Array:
        test = jax.tree.map(lambda low, high: (1 - chance) * low + chance * high, null, spike)
        totals = lax.fori_loop(
            0, n, lambda _, later: bellman.branches(later).after(test), bellman.no_totals()
        )
        return bellman.start(totals)

    return lax.map(totals_for, chances)
