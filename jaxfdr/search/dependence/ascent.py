"""Gradient ascent on the smooth FDR, over the sizes, means and loadings of groups."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxfdr.core.memo import current_memo
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.numerics.runtime import on_every_core, tuned_jit
from jaxfdr.search.dependence.arrangement import MOST_FACTORS, Arrangement
from jaxfdr.search.dependence.surrogate import NULL_GROUPS, Ranks, factor_nodes, smooth_fdr
from jaxfdr.search.group_space import shortened
from jaxfdr.search.problem import Problem

_SIGNAL_GROUPS = 8
_ADAM = optax.chain(optax.scale_by_adam(b2=0.98, eps=1e-11), optax.scale(-1))
_FEW_SIGNALS = 30  # among fewer, one more matters, and no gradient can tell
# A simpler model is preferred if it loses at most this share of the excess over the nominal rate.
_SIMPLER, _LEAST_LOSS, _SECOND_FACTOR_GAIN = 4e-3, 5e-5, 3e-4


class Free(NamedTuple):
    """An arrangement as free numbers. A row of `angles` of length a gives loadings of length sin a."""

    log_sizes: Any
    means: Any
    angles: Any


class Stage(NamedTuple):
    """The pace, and the least noise of a test, fall from their first value to their second.

    That noise turns the jump of a group with loading 1 into a slope.
    """

    steps: int
    paces: tuple[float, float]
    noises: tuple[float, float]
    resizes: bool = False


_ROUGH = Stage(200, (0.08, 0.02), (0.12, 0.04), resizes=True)
_FINE = Stage(200, (0.02, 0.002), (0.04, 0.012))
_STILL = Stage(55, (1e-30, 1e-30), (0.002, 0.002))


class Limits(NamedTuple):
    """What the problem asks, as arrays. A `signal` of 0 leaves the means free."""

    n: Any
    ranks: Ranks
    within: Any
    signal: Any
    is_equal: Any


def _arranged(free: Free, limits: Limits) -> tuple[Array, Array, Array]:
    """The sizes, means and loadings."""
    sizes = limits.n * jax.nn.softmax(free.log_sizes)
    heights = jnp.where(limits.signal > 0, limits.signal, jnp.abs(free.means[NULL_GROUPS:]))
    heights, signals = limits.within.shrink(heights, sizes[NULL_GROUPS:], limits.n)
    nulls = jax.nn.softmax(free.log_sizes[:NULL_GROUPS]) * (limits.n - signals.sum())
    angles = jnp.where(limits.is_equal, free.angles[:1], free.angles)
    lengths = jnp.sqrt((angles**2).sum(1, keepdims=True) + 1e-18)
    means = jnp.append(jnp.zeros(NULL_GROUPS), heights)
    return jnp.append(nulls, signals), means, angles * jnp.sin(lengths) / lengths


def _value(free: Free, limits: Limits, sides: int, noise: Array, step: Array) -> Array:
    sizes, means, loadings = _arranged(free, limits)
    factors, weights = factor_nodes(step, free.angles.any(0))
    spreads = jnp.sqrt(1 - (1 - noise**2) * (loadings**2).sum(1))
    centres = means[:, None] + (loadings[:, :, None] * factors[None]).sum(1)
    sizes, centres, spreads = (jnp.float32(each) for each in (sizes, centres, spreads))
    return (smooth_fdr(sizes, centres, spreads, limits.ranks, sides) * weights).sum()


@functools.partial(tuned_jit, static=(4, 5))
def _run(free: Free, limits: Limits, stage: Stage, first: Array, sides: int, optimizer: Any) -> Any:
    """The end of the stage, its arrangement, and the mean value on the way."""
    # An idle factor stays idle, and an empty group empty.
    paces = Free(3.0 * stage.resizes * (free.log_sizes > -100), 1.0, 0.4 * free.angles.any(0, keepdims=True))

    def advance(step: Array, state: tuple[Free, Any, Array]) -> tuple[Free, Any, Array]:
        free, memory, total = state
        pace, noise = (a * (b / a) ** (step / stage.steps) for a, b in (stage.paces, stage.noises))
        value, slopes = jax.value_and_grad(_value)(free, limits, sides, noise, first + step)
        updates, memory = optimizer.update(
            jax.tree.map(lambda each: -jnp.nan_to_num(each), slopes), memory, free
        )
        return (
            jax.tree.map(lambda at, by, own: at + pace * own * by, free, updates, paces),
            memory,
            total + value,
        )

    free, _, total = lax.fori_loop(0, stage.steps, advance, (free, optimizer.init(free), jnp.zeros(())))
    return free, _arranged(free, limits), total / stage.steps


def _ladder(problem: Problem, ranks: Ranks, rungs: int) -> Free:
    """About 1% signals, which the factor hides rung by rung as it pushes the nulls toward rejection."""
    n, slots = problem.n, np.arange(_SIGNAL_GROUPS)
    most = max(0.012 * n, 1)
    reached = np.geomspace(most, max(most / 6**rungs, 0.7), rungs)[::-1] if rungs > 1 else np.array([most])
    sizes = np.pad(np.diff(reached, prepend=0), (0, _SIGNAL_GROUPS - rungs))
    cutoffs = np.interp(np.log(reached), np.log(ranks.ranks), ranks.cutoffs)
    means = (cutoffs + np.linspace(1.2, 1.2 + 0.2 * rungs, rungs)[::-1]).take(slots, mode="clip")
    angles = np.zeros((NULL_GROUPS + _SIGNAL_GROUPS, MOST_FACTORS))
    angles[:, 0] = np.append([-0.3, -0.3], np.full(_SIGNAL_GROUPS, 1.45))
    return Free(
        _logs(np.append([max(n - most, 0.5), 0], sizes)), np.append(np.zeros(NULL_GROUPS), means), angles
    )


def _logs(sizes: np.ndarray) -> np.ndarray:
    return np.log(sizes.clip(min=1e-60))


def _starts(problem: Problem, ranks: Ranks, rng: np.random.Generator) -> Iterator[Free]:
    """Ladders of more and more rungs, and then some with two null groups and random loadings."""
    for rungs in (1, 2, 3, 4, 6, _SIGNAL_GROUPS):
        if rungs <= max(2, 0.012 * problem.n):
            yield _ladder(problem, ranks, rungs)
    for factors in (1, 2, 2) if problem.dependence == "factor" else ():
        free = _ladder(problem, ranks, 4)
        free.log_sizes[:NULL_GROUPS] = free.log_sizes[0] - np.log(2)
        free.angles[:, :factors] += rng.normal(0, 0.5, (len(free.angles), factors))
        yield free


class _Summit(NamedTuple):
    value: float
    free: Free
    point: Arrangement


class _Ascent:
    def __init__(self, problem: Problem, seed: int, optimizer: Any) -> None:
        self.problem, self.optimizer = problem, optimizer or _ADAM
        self.first = float(np.random.default_rng(seed).integers(1 << 16))
        traits = (
            float(problem.n),
            problem.within,
            problem.signal or 0.0,
            problem.dependence == "equicorrelated",
        )
        n, *rest = with_array_leaves(traits)
        self.limits = Limits(n, Ranks.of(problem.procedure, problem.n), *rest)

    def run(self, free: Free, stage: Stage) -> Any:
        # Every summit is valued on the same nodes.
        first = 0.0 if stage is _STILL else self.first
        sides = self.problem.procedure.sides
        return jax.device_get(_run(free, self.limits, with_array_leaves(stage), first, sides, self.optimizer))

    def settled(self, free: Free, sizes: np.ndarray) -> _Summit:
        """The best means and loadings for these sizes."""
        free = self.run(free._replace(log_sizes=_logs(sizes)), _FINE)[0]
        _, (_, means, loadings), value = self.run(free, _STILL)
        return _Summit(float(np.nan_to_num(value)), free, Arrangement(sizes, means, loadings))

    def summit(self, start: Free) -> _Summit:
        free, (sizes, _, _), _ = self.run(start, _ROUGH)
        signals = shortened(sizes[NULL_GROUPS:].round(), 3)
        best = self.settled(free, self._with_nulls(sizes, signals))
        for way in (1, -1):
            while (
                1
                <= (signals := best.point.sizes[NULL_GROUPS:]).sum() + way
                <= min(_FEW_SIGNALS, self.problem.most_spikes)
            ):
                signals = signals + way * (np.arange(len(signals)) == signals.argmax())
                other = self.settled(best.free, self._with_nulls(sizes, signals))
                if other.value <= best.value * (1 + way * _LEAST_LOSS):
                    break
                best = other
        return best

    def _with_nulls(self, sizes: np.ndarray, signals: np.ndarray) -> np.ndarray:
        nulls = max(self.problem.n - signals.sum(), 0)
        second = min(shortened(sizes[1:2].round(), 3)[0], nulls)
        return np.append([nulls - second, second], signals)


def _complexity(point: Arrangement) -> tuple[int, float]:
    return int(np.count_nonzero(point.sizes)), point.sizes[NULL_GROUPS:].sum()


def ascend(problem: Problem, seed: int, optimizer: Any) -> Arrangement:
    """The simplest arrangement that comes close to the largest smooth FDR found."""
    ascent = _Ascent(problem, seed, optimizer)

    def compute() -> np.ndarray:
        summits = on_every_core(
            ascent.summit, _starts(problem, ascent.limits.ranks, np.random.default_rng(seed))
        )
        # The lattice is coarser for two factors, which must win by more than its error.
        values = np.array(
            [each.value * (1 - _SECOND_FACTOR_GAIN * each.point.loadings[:, 1].any()) for each in summits]
        )
        excess = abs(values.max() - (problem.procedure.rate(float(problem.n)) or values.max()))
        close = np.flatnonzero(values >= values.max() * (1 - _LEAST_LOSS) - _SIMPLER * excess)
        point = min((summits[k].point for k in close), key=_complexity)
        return np.column_stack([point.sizes, point.means, point.loadings.round(4)])

    table = current_memo().recall(("smooth ascent", repr(problem.procedure), problem.dependence), compute)
    return Arrangement(table[:, 0], table[:, 1], table[:, 2:])
