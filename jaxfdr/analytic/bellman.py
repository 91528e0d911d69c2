"""The most that a process of means can make of a X + b Y, by backward induction over the wealth.

Y is the total risk (or rejections) of an alpha-investing rule. X is that of a rival who sees the same
data: an oracle, a fixed-level test, or a second rule, whose wealth is then a second axis of the state.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.analytic.wealth_grid import Stencil, WealthGrid
from jaxfdr.gaussian import testimator
from jaxfdr.runtime import computed_once, tuned_jit

#: A mean far above any cutoff: it is always rejected, at risk 1.
FAR = 50.0
_GROUP = 8
_INDEX_BITS = 12


class Contest(eqx.Module):
    """`rival` is a grid, the (cutoff, shrinkage) of a fixed-level test, or None for the oracle."""

    rule: WealthGrid
    rival: Any
    rival_sides: int = eqx.field(static=True)
    counts_rejections: bool = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, int]:
        """States are (rival's wealth, rule's wealth)."""
        return len(self.rival.cutoff) if isinstance(self.rival, WealthGrid) else 1, len(self.rule.cutoff)

    def terms(self, mean: Array) -> tuple[Array, Array, Array, Array]:
        """X, Y, the rival's power and the rule's power for one test, broadcast against the states."""
        power, risk = testimator(mean, self.rule.cutoff, self.rule.sides)
        if self.rival is None:
            rival_power, rival_risk = (mean >= 1).astype(float), jnp.minimum(mean * mean, 1)
        else:
            cutoff, shrink = (
                (self.rival.cutoff[:, None], 0) if isinstance(self.rival, WealthGrid) else self.rival
            )
            rival_power, rival_risk = testimator(mean, cutoff, self.rival_sides, shrink)
        x, y = (rival_power, power) if self.counts_rejections else (rival_risk, risk)
        return x, y, rival_power, power

    def branches(self, totals: Array) -> tuple[Array, Array | None, Array]:
        """The totals if neither rejects, and what each unit of the rival's and of the rule's power adds."""
        missed, rejected = _along(2, totals, self.rule.missed, self.rule.rejected)
        if not isinstance(self.rival, WealthGrid):
            return missed, None, rejected - missed
        neither, rival_alone = _along(1, missed, self.rival.missed, self.rival.rejected)
        rule_alone, both = _along(1, rejected, self.rival.missed, self.rival.rejected)
        # The two see one y, so the one with the higher cutoff never rejects alone.
        leads = self.rival.cutoff[:, None] < self.rule.cutoff
        rival_stake = jnp.where(leads, rival_alone - neither, both - rule_alone)
        return neither, rival_stake, both - neither - rival_stake

    def start(self, totals: Array) -> Array:
        """(X, Y) at the starting wealths."""
        totals = self.rule.start(totals.T)[0]
        return (self.rival.start(totals) if isinstance(self.rival, WealthGrid) else totals)[0]

    def highest_cutoff(self) -> Array:
        rival = 0 if self.rival is None else self.rival.cutoff.max() if self.shape[0] > 1 else self.rival[0]
        return jnp.maximum(self.rule.cutoff.max(), jnp.maximum(rival, 1))


def _along(axis: int, totals: Array, *stencils: Stencil) -> list[Array]:
    """Interpolates along an axis. XLA gathers fast only when it takes whole rows of a stored matrix."""
    moved = jnp.moveaxis(totals, axis, 0)
    rows = computed_once(moved.reshape(len(moved), -1))
    return [jnp.moveaxis(computed_once(stencil(rows)).reshape(moved.shape), 0, axis) for stencil in stencils]


def _best(gains: Array) -> tuple[Array, Array]:
    """Max and argmax along axis 0. With the index in each float's lowest bits, one pass gives both."""
    mask = (1 << _INDEX_BITS) - 1
    # The offset keeps a zero from turning into a subnormal number, which would be flushed.
    tagged = (lax.bitcast_convert_type(gains + 1e-200, jnp.int64) & ~mask) | jnp.arange(len(gains))[
        :, None, None
    ]
    floats = lax.bitcast_convert_type(tagged, jnp.float64).reshape(_GROUP, -1, *gains.shape[1:])
    best = functools.reduce(jnp.maximum, floats.max(0))
    return best, (lax.bitcast_convert_type(best, jnp.int64) & mask).astype(jnp.int32)


def _pick(table: Array, index: Array) -> Array:
    """`table[index]` for each state, where the table may be the same along an axis of the states."""
    states = table[0].size
    flat = index * states + jnp.arange(states, dtype=jnp.int32).reshape(table.shape[1:])
    return table.ravel().at[flat.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _one_test_more(terms: Any, neither: Array, rival_stake: Array | None, stake: Array) -> Array:
    x, y, rival_power, power = terms
    return (
        neither
        + jnp.stack([x, y])
        + power * stake
        + (0 if rival_stake is None else rival_power * rival_stake)
    )


def policy_totals(contest: Contest, policy: Array) -> Array:
    """(X, Y) under a given mean for each test and state. It is differentiable in the contest."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step_back(totals: Array, means: Array) -> tuple[Array, None]:
        return _one_test_more(contest.terms(means.astype(float)), *contest.branches(totals)), None

    return contest.start(lax.scan(step_back, jnp.zeros((2, *contest.shape)), policy, reverse=True)[0])


def _solve(
    contest: Contest, direction: Array, n: Array, heights: int, kept_steps: int
) -> tuple[Array, Array]:
    """(X, Y) under the best process, and its mean by test and state for the first `kept_steps` tests."""
    a, b = direction
    # The oracle's kink at 1 parts the means into two tables. Small ones and FAR are taken as they
    # stand. Among the rest, a parabola places the peak between the entries.
    small = jnp.concatenate([jnp.linspace(0, 1 - 1e-9, _GROUP * (heights // 24) - 2), jnp.array([1, FAR])])
    large = jnp.linspace(1, contest.highest_cutoff() + 6, heights)

    def tabulate(means: Array) -> list[Array]:
        x, y, rival_power, power = contest.terms(means[:, None, None])
        return [b * y, power, a * x, rival_power] if contest.shape[0] > 1 else [a * x + b * y, power]

    small_table, large_table = tabulate(small), tabulate(large)

    def step_back(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        neither, rival_stake, stake = contest.branches(carry[0])
        worth = [
            computed_once(a * each[0] + b * each[1]) for each in (stake, rival_stake) if each is not None
        ]

        def gain(table: list[Array]) -> Array:
            return functools.reduce(
                jnp.add, (table[2 * k] + table[2 * k + 1] * w for k, w in enumerate(worth))
            )

        (small_gain, small_index), (_, middle) = _best(gain(small_table)), _best(gain(large_table))
        middle = jnp.clip(middle, 1, heights - 2)
        left, centre, right = (gain([_pick(part, middle + k) for part in large_table]) for k in (-1, 0, 1))
        slope, bend = (right - left) / 2, 2 * centre - left - right
        offset = jnp.clip(slope / jnp.maximum(bend, 1e-300), -1, 1)
        peak_wins = centre + offset * (slope - offset * bend / 2) > small_gain
        mean = computed_once(
            jnp.where(peak_wins, 1 + (middle + offset) * (large[1] - large[0]), small[small_index])
        )
        totals = _one_test_more(contest.terms(mean), neither, rival_stake, stake)
        return totals, carry[1].at[n - 1 - done].set(mean.astype(jnp.float32)) if kept_steps else carry[1]

    start = jnp.zeros((2, *contest.shape)), jnp.zeros((kept_steps, *contest.shape), jnp.float32)
    totals, policy = lax.fori_loop(0, n, step_back, start)
    return contest.start(totals), policy


solve = tuned_jit(_solve, static=(3, 4))


@jax.jit
def two_point_totals(contest: Contest, height: Array, chances: Array, n: Array) -> Array:
    """(X, Y) when each mean is `height` with each of these chances, and otherwise 0."""
    null, spike = (contest.terms(jnp.full(contest.shape, mean)) for mean in (0.0, height))

    def totals_for(chance: Array) -> Array:
        terms = [(1 - chance) * low + chance * high for low, high in zip(null, spike, strict=True)]
        start = jnp.zeros((2, *contest.shape))
        return contest.start(
            lax.fori_loop(0, n, lambda _, t: _one_test_more(terms, *contest.branches(t)), start)
        )

    return lax.map(totals_for, chances)
