"""Exact outcomes of step-up and step-down rules, for one or two groups of independent tests.

How many tests of each group lie beyond cutoff j is a Markov chain in j. A step rule stops that chain where
the total meets j. Step-up walks down the ranks, and step-down walks up.

The walk takes each group's size to be Poisson, so that a move is one short convolution for every state.
Weighting a state by the chance that the rest of the group makes up its true size restores the binomial law.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from jaxfdr.analytic.batteries import Totals, log_complement, rates_at
from jaxfdr.analytic.windows import Sizes
from jaxfdr.models.groups import FAR, GroupLaw, Rates
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.selectors import CutoffRule

_NEGLIGIBLE = 1e-20
_TINY = 1e-140  # a divisor's square appears in gradients, and must not underflow
_FEW = np.arange(32.0)
_LOG_PEAKS = special.xlogy(_FEW, _FEW) - _FEW - special.gammaln(_FEW + 1)


class _Rank(NamedTuple):
    """For each group at one rank: the first count held, and its chances of passing the cutoff and not.

    Each test that the next move takes across is null with chance `false`, and `moved` are expected.
    Step-up has `false` for the tests beyond the cutoff instead. A rejection adds `gain` to the loss.
    """

    rank: Array
    first: Array
    shift: Array
    power: Array
    miss: Array
    moved: Array
    false: Array
    gain: Array


class _Walk(NamedTuple):
    """Tables over the counts of unstopped states, their chance, the chance of having stopped, and `Totals`.

    Beside each state's weight, step-down carries that times V, and the weight with V > 0.
    """

    tables: Array
    alive: Array
    stopped: Array
    totals: Array


def within_reach(means: Any, sides: int) -> Any:
    """Means past `FAR` are always rejected, at the same risk. Held there, their squares cannot swamp it."""
    return means.clip(-FAR if sides == 2 else None, FAR)


def _ratio(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > _TINY, whole, 1)


def _log_peak(count: Array) -> Array:
    """The log of the Poisson chance of a count that equals its mean, by Stirling's series."""
    x = 1 / jnp.maximum(count, len(_FEW))
    series = jnp.log(x / (2 * math.pi)) / 2 - x * (1 / 12 - x * x * (1 / 360 - x * x / 1260))
    few = jnp.asarray(_LOG_PEAKS)[jnp.clip(count, 0, len(_FEW) - 1).astype(int)]
    return jnp.where(count < len(_FEW), few, series)


def _poisson(count: Array, mean: Array, excess: Array | None = None) -> Array:
    """`excess` is count - mean, where that is known more precisely than either."""
    mean = jnp.maximum(mean, _TINY)
    excess = count - mean if excess is None else excess
    is_near = jnp.abs(excess) < mean / 2
    log_ratio = jnp.where(
        is_near, jnp.log1p(jnp.where(is_near, excess / mean, 0)), jnp.log(jnp.maximum(count, 1) / mean)
    )
    return jnp.exp(jnp.where(count >= 0, _log_peak(count) + excess - count * log_ratio, -jnp.inf))


def _some_false(count: Array, false: Array) -> Array:
    return -jnp.expm1(count * log_complement(false))


def _banded(kernel: Array) -> Array:
    """The matrix that convolves two neighbouring blocks of counts into the second."""
    band = len(kernel) - 1
    lags = band + np.arange(band) - np.arange(2 * band)[:, None]
    return jnp.pad(kernel, band)[lags + band]


def _convolved(tables: Array, matrix: Array, shift: Array) -> Array:
    """Convolves the last axis and slides its window on by `shift`, as a product with a `_banded` matrix."""
    *others, width = tables.shape
    band = matrix.shape[1]
    padded = jnp.pad(tables, [(0, 0)] * len(others) + [(band, width + band)])
    blocks = lax.dynamic_slice_in_dim(padded, shift, width + band, -1).reshape(*others, -1, band)
    return (jnp.concatenate([blocks[..., :-1, :], blocks[..., 1:, :]], -1) @ matrix).reshape(tables.shape)


def _moved(tables: Array, matrices: list[Array], shift: Array) -> Array:
    moved = _convolved(tables, matrices[0], shift)
    if len(tables) == 1:
        return moved
    mass, _, any_false = tables
    false, newly = _convolved(mass, matrices[1], shift), _convolved(mass - any_false, matrices[2], shift)
    return moved + jnp.stack([jnp.zeros_like(mass), false, newly])


def _either(chances: list[Array]) -> Array:
    return functools.reduce(lambda a, b: a + b - a * b, chances)


class _Course(NamedTuple):
    """The shape and direction of a walk. Its methods take `counts`, the sizes of the groups."""

    sizes: Sizes
    steps_up: bool

    @property
    def sign(self) -> int:
        return -1 if self.steps_up else 1

    def axes(self, at: _Rank) -> list[Array]:
        widths = enumerate(self.sizes.widths)
        return list(jnp.ix_(*(at.first[g] + self.sign * jnp.arange(float(width)) for g, width in widths)))

    def weights(self, counts: Array, at: _Rank, beyond: bool) -> list[Array]:
        """For each group, the Poisson chance of the counts beyond the cutoff, or of the other tests."""

        def of(g: int, held: Array) -> Array:
            passing, failing, rest = counts[g] * at.power[g], counts[g] * at.miss[g], counts[g] - held
            if beyond:
                return _poisson(held, passing)
            return _poisson(rest, failing, jnp.where(passing < failing, passing - held, rest - failing))

        return [of(g, held) for g, held in enumerate(self.axes(at))]

    def opening(
        self, counts: Array, energies: Array, ranks: Array, rates: Rates
    ) -> tuple[_Rank, Array, Array]:
        """Every rank's figures, the first tables, and one over the Poisson chance of the true `counts`."""
        sign, steps_up = self.sign, self.steps_up
        here, change = (
            jax.tree.map(lambda x: x[:-1], rates),
            jax.tree.map(lambda x: jnp.diff(x, axis=0), rates),
        )
        # The chance of lying between two cutoffs, from whichever tails are too small to cancel.
        between = sign * jnp.where(here.power < 0.5, change.power, -change.miss)
        # Each window is centred on the mean count. It lists the counts in the order in which the walk moves.
        widths = np.array(self.sizes.widths)[None]
        lowest = jnp.round(lax.stop_gradient(counts[None] * rates.power) - (widths - 1) / 2)
        firsts = jnp.maximum(jnp.minimum(lowest, counts[None] + 1 - widths), 0) + steps_up * (widths - 1)
        if steps_up:  # given their number, the rejected tests of a group are iid beyond the cutoff
            false, gain = _ratio(here.false, here.power), _ratio(here.loss - energies[None], here.power)
        else:  # a test that passes a cutoff while the chain is alive is rejected
            false, gain = _ratio(change.false, between), change.loss / jnp.maximum(here.miss, 1e-12)
        shifts = jnp.maximum(sign * jnp.diff(firsts, axis=0), 0).astype(int)
        by_rank = _Rank(
            ranks[:-1],
            firsts[:-1],
            shifts,
            here.power,
            here.miss,
            counts[None] * between,
            false.clip(0, 1),
            gain,
        )
        at = jax.tree.map(lambda x: x[0], by_rank)
        tables = functools.reduce(jnp.multiply, self.weights(counts, at, beyond=not steps_up))[None]
        if not steps_up:
            held, false = self.axes(at), _ratio(here.false[0], at.power)
            expected = sum(count * false[g] for g, count in enumerate(held))
            some = _either([_some_false(count, false[g]) for g, count in enumerate(held)])
            tables *= jnp.stack([tables[0] * 0 + 1, expected, some])
        return by_rank, tables, jnp.exp(-_log_peak(counts).sum())

    def factors(self, counts: Array, at: _Rank) -> tuple[list[Array], list[Array], list[list[Array]]]:
        """All that a step needs of each group alone: its weights, its chance of V > 0, and its matrices."""

        def matrices(g: int, band: int) -> list[Array]:
            added = jnp.arange(band + 1.0)
            kernel = _poisson(added, at.moved[g])
            extra = [] if self.steps_up else [added * at.false[g], _some_false(added, at.false[g])]
            return [_banded(kernel), *(_banded(kernel * each) for each in extra)]

        some = [_some_false(held, at.false[g]) for g, held in enumerate(self.axes(at)) if self.steps_up]
        return (
            self.weights(counts, at, self.steps_up),
            some,
            [matrices(*each) for each in enumerate(self.sizes.bands)],
        )


def step_rule(groups: GroupLaw, rule: CutoffRule, start: Any, sizes: Sizes) -> tuple[Totals, Array]:
    """Every outcome, from a walk that begins at the rank `start`; and the chance of the states it drops."""
    groups = groups._replace(atoms=within_reach(groups.atoms, rule.sides))
    counts, energies = groups.counts, groups.energies
    steps_up = rule.form is Form.STEP_UP
    course, each = _Course(sizes, steps_up), range(len(counts))
    ranks = start + course.sign * jnp.arange(sizes.ranks + 1.0)
    rates = rates_at(groups, rule, jnp.maximum(ranks, 1))
    by_rank, tables, scale = one_kernel(course.opening)(counts, energies, ranks, rates)

    def step(walk: _Walk, at: _Rank) -> _Walk:
        weights, some_false, matrices = one_kernel(course.factors)(counts, at)
        held = course.axes(at)
        total: Any = sum(held)
        masses = walk.tables * (math.prod(weights) * scale)[None]
        stops = (total >= at.rank) | (at.rank == 1) if steps_up else total < at.rank
        stopped, going = jnp.where(stops[None], masses, 0), jnp.where(stops, 0, masses[0])
        if steps_up:
            loss = stopped[0] * sum(held[g] * at.gain[g] for g in each)
            false = stopped[0] * sum(held[g] * at.false[g] for g in each)
            some = stopped[0] * _either(some_false)
        else:
            loss = going * sum((counts[g] - held[g]) * at.gain[g] for g in each)
            _, false, some = stopped
        parts = going, stopped[0], loss, stopped[0] * total, false, false / jnp.maximum(total, 1), some
        # One pass over the tables makes every sum.
        sums = lax.reduce(parts, (0.0,) * len(parts), lambda a, b: tuple(map(jnp.add, a, b)), tuple(each))
        tables = jnp.where(stops[None], 0, walk.tables)
        for g in reversed(each):  # each turn brings the other group's axis last
            tables = jnp.moveaxis(_moved(tables, matrices[g], at.shift[g]), -1, 1)
        return _Walk(tables, sums[0], walk.stopped + sums[1], walk.totals + jnp.array(sums[2:]))

    def guarded(walk: _Walk, at: _Rank) -> tuple[_Walk, None]:
        return lax.cond(walk.alive > _NEGLIGIBLE, step, lambda walk, _: walk, walk, at), None

    totals = jnp.zeros(len(Totals._fields)).at[0].set(counts @ (energies if steps_up else rates.loss[0]))
    walk = _Walk(tables, jnp.ones(()), jnp.zeros(()), totals)
    walk = lax.scan(jax.checkpoint(guarded, prevent_cse=False), walk, by_rank)[0]
    return Totals(*walk.totals), jnp.abs(1 - walk.stopped)
