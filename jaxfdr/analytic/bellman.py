"""How the totals X and Y of a stream grow, one test at a time, given each state's mean.

Y is the total risk (or rejections) of an alpha-investing rule. X is that of a rival who sees the same
data: an oracle, a fixed-level test, or a second rule, whose wealth is then a second axis of the state.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.wealth_grid import Stencil, WealthGrid
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.numerics.gaussian import precise_testimator
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.numerics.runtime import tuned_jit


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
        """(X, Y) with one more test in front, shaped as `no_totals`."""
        totals = self.neither + jnp.stack([test.x, test.y]) + test.power[None] * self.stake
        if self.rival_stake is not None:
            totals += test.rival_power[None] * self.rival_stake
        return jnp.moveaxis(computed_once(totals), 2, 0)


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
        """(X, Y) when no test is left, shaped (rule's wealth, 2, rival's wealth)."""
        return jnp.zeros((self.shape[1], 2, self.shape[0]))

    def terms(self, mean: Array, cutoffs: list[Array] | None = None) -> Terms:
        """At the grids' nodes, or at these `cutoffs` of the sides that have a wealth, the rule's last."""
        sides = self.rule.sides
        power, risk = precise_testimator(mean, cutoffs[-1] if cutoffs else self.rule.cutoff, sides)
        if self.rival is None:
            rival_power = (jnp.abs(mean) >= 1).astype(float)
            rival_risk = jnp.minimum(mean * mean, 1)
        elif isinstance(self.rival, WealthGrid):
            rival_cutoff = cutoffs[0] if cutoffs else self.rival.cutoff[:, None]
            rival_power, rival_risk = precise_testimator(mean, rival_cutoff, sides)
        else:
            rival_power, rival_risk = precise_testimator(mean, self.rival.cutoff, sides, self.rival.shrinkage)
        x, y = (rival_power, power) if self.counts_rejections else (rival_risk, risk)
        return Terms(x, y, rival_power, power)

    def branches(self, totals: Array) -> Branches:
        missed, rejected = _interpolated(totals, 2, self.rule.missed, self.rule.rejected)
        if not isinstance(self.rival, WealthGrid):
            return Branches(missed, None, rejected - missed)
        (neither, rival_alone), (rule_alone, both) = (
            _interpolated(computed_once(jnp.moveaxis(each, 1, 0)), 1, self.rival.missed, self.rival.rejected)
            for each in (missed, rejected)
        )
        # The two see one y, so the one with the higher cutoff never rejects alone.
        leads = self.rival.cutoff[:, None] < self.rule.cutoff[None]
        rival_stake = jnp.where(leads, rival_alone - neither, both - rule_alone)
        return Branches(neither, rival_stake, both - neither - rival_stake)

    def start(self, totals: Array) -> Array:
        """(X, Y) at the starting wealths."""
        totals = self.rule.start(totals)[0].T
        return (self.rival.start(totals) if isinstance(self.rival, WealthGrid) else totals)[0]

    def highest_cutoff(self) -> float:
        """At least 1."""
        return max(
            1.0, *(np.max(np.asarray(side.cutoff)) for side in (self.rule, self.rival) if side is not None)
        )


def _interpolated(totals: Array, axis: int, *stencils: Stencil) -> list[Array]:
    """Interpolates along the first axis, which becomes `axis`. XLA gathers fast only whole stored rows."""
    rows = totals.reshape(len(totals), -1)
    return [
        jnp.moveaxis(computed_once(each(rows)).reshape(-1, *totals.shape[1:]), 0, axis) for each in stencils
    ]


def policy_totals(bellman: BellmanProblem, policy: Array) -> Array:
    """(X, Y) under a given mean for each test and state. It is differentiable in the grids."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step_back(totals: Array, means: Array) -> tuple[Array, None]:
        return bellman.branches(totals).after(bellman.terms(means.astype(float))), None

    return bellman.start(lax.scan(step_back, bellman.no_totals(), policy, reverse=True)[0])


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
