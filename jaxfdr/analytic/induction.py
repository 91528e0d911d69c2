"""The most that a process of means can make of a X + b Y, by backward induction over the wealth.

Compiling a recursion takes as long as running a hundred. So on a CPU, one rule's wealths and the means to
try go by blocks within arrays of a fixed length, and one program serves every grid. With two rules, or on
another device, a block is the whole grid.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.bellman import BellmanProblem
from jaxfdr.analytic.offers import MOST_MEANS, Offer, best_means, fold_rows, offers_of, rows_of, runs_of_means
from jaxfdr.analytic.padding import padded, room_for
from jaxfdr.analytic.wealth_grid import GRID_SIZES, Stencil, WealthGrid
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.numerics.runtime import current_device, tuned_jit

_WIDTH = GRID_SIZES[0]
_LEAST_WEALTHS = 1024
_LEAST_OFFERS = 1 << 18
_POLICY_ROOM = 1 << 18


@jax.tree_util.register_static
class _Fixed(int):
    """A number that is compiled in."""


class _Layout(NamedTuple):
    """`blocks` of `width` wealths. The runs of means lie between `ends`, and `rows` holds their offers."""

    width: _Fixed
    blocks: Any
    ends: list[Any]
    rows: _Fixed


def _written(table: Array, rows: Array, first: Any) -> Array:
    return lax.dynamic_update_slice_in_dim(table, rows, first, 0, allow_negative_indices=False)


def _block_of(bellman: BellmanProblem, first: Any, width: int, shift: Any = 0) -> BellmanProblem:
    """The problem at some of the rule's wealths. Its stencils read `shift` rows further on."""

    def cut(stencil: Stencil) -> Stencil:
        return Stencil(
            rows_of(stencil.nodes, first, width, 1) + shift, rows_of(stencil.weights, first, width, 1)
        )

    grid = bellman.rule
    part = dataclasses.replace(
        grid, cutoff=rows_of(grid.cutoff, first, width), missed=cut(grid.missed), rejected=cut(grid.rejected)
    )
    return dataclasses.replace(bellman, rule=part)


def _all_offers(bellman: BellmanProblem, direction: Array, means: Array, layout: _Layout) -> list[Offer]:
    """Those of the first block for every mean, then those of the second, and so on."""
    each_block = layout.ends[-1]

    def add(row: Any, count: int, tables: list[Offer]) -> list[Offer]:
        part = _block_of(bellman, row // each_block * layout.width, layout.width)
        offers = offers_of(part, direction, rows_of(means, row % each_block, count))
        return jax.tree.map(lambda table, rows: _written(table, rows, row), tables, offers)

    like = jax.eval_shape(offers_of, _block_of(bellman, 0, layout.width), direction, means)
    empty = jax.tree.map(lambda table: jnp.zeros((layout.rows, *table.shape[1:])), like)
    return fold_rows(0, layout.blocks * each_block, add, empty)


class _Solved(NamedTuple):
    """(X, Y) by state, in two halves that take turns, and the means by test, rule's wealth and rival's."""

    totals: Any
    policy: Any


@tuned_jit
@one_kernel
def _step_back(
    bellman: BellmanProblem, direction: Array, means: Array, layout: _Layout, later: _Solved, tests: Any
) -> tuple[Array, _Solved]:
    """(X, Y) at the start, and `later`, with the tests `first` to `end`, counted from the last, in front.

    The means of each test are kept `stride` rows after those of the one before.
    """
    first, end, stride = tests
    a, b = direction
    offers, room = _all_offers(bellman, direction, means, layout), bellman.shape[1]

    def step(test: Array, later: _Solved) -> _Solved:
        def solve_block(block: Array, so_far: _Solved) -> _Solved:
            half, wealth = (test & 1) * room, block * layout.width
            part = _block_of(bellman, wealth, layout.width, half)
            branches = part.branches(so_far.totals)
            stakes = [each for each in (branches.stake, branches.rival_stake) if each is not None]
            worths = [computed_once(a * stake[0] + b * stake[1]) for stake in stakes]
            mean = best_means(offers, block * layout.ends[-1], worths, means, layout.ends)
            totals = _written(so_far.totals, branches.after(part.terms(mean)), room - half + wealth)
            row = (test - first) * stride + wealth
            return _Solved(totals, _written(so_far.policy, mean.T.astype(jnp.float32), row))

        return lax.fori_loop(0, layout.blocks, solve_block, later)

    solved = lax.fori_loop(first, end, step, later)
    return bellman.start(rows_of(solved.totals, (end & 1) * room, room)), solved


def _laid_out(bellman: BellmanProblem) -> tuple[BellmanProblem, np.ndarray, _Layout]:
    """The problem and the means to try, padded if they go by blocks."""
    runs, size = runs_of_means(bellman), bellman.shape[1]
    means, ends = np.concatenate(runs), np.cumsum(list(map(len, runs)))
    if isinstance(bellman.rival, WealthGrid) or current_device().platform != "cpu":
        return bellman, means, _Layout(_Fixed(size), _Fixed(1), list(map(_Fixed, ends)), _Fixed(len(means)))
    rows = room_for(size * len(means), _LEAST_OFFERS) // _WIDTH
    room = room_for(size, _LEAST_WEALTHS)
    grid = jax.tree.map(lambda leaf: padded(leaf, room) if leaf.shape[-1] == size else leaf, bellman.rule)
    layout = _Layout(_Fixed(_WIDTH), np.int64(size // _WIDTH), list(ends), _Fixed(rows))
    return dataclasses.replace(bellman, rule=grid), padded(means, MOST_MEANS), layout


def _solve(
    bellman: BellmanProblem, direction: Any, n: int, keeps_policy: bool
) -> Iterator[tuple[Array, np.ndarray]]:
    """For each stretch of tests, from the last back: (X, Y) at its start, and its means."""
    rivals, size = bellman.shape
    problem, means, layout = _laid_out(bellman)
    policy = np.zeros((max(_POLICY_ROOM // rivals, 16 * size), rivals), np.float32)
    solved = _Solved(np.zeros((2 * problem.shape[1], 2, rivals)), policy)
    stride, stretch = (size, len(policy) // size) if keeps_policy else (0, n)
    for first in range(0, n, stretch):
        end = min(first + stretch, n)
        tests = np.array([first, end, stride])
        point, solved = _step_back(problem, np.asarray(direction, float), means, layout, solved, tests)
        yield point, np.asarray(solved.policy)[: (end - first) * stride].reshape(-1, size, rivals)


def best_point(bellman: BellmanProblem, direction: Any, n: int) -> np.ndarray:
    """The (X, Y) of n tests that goes furthest in `direction`."""
    [(point, _)] = _solve(bellman, direction, n, keeps_policy=False)
    return np.asarray(point)


def best_policy(bellman: BellmanProblem, direction: Any, n: int) -> np.ndarray:
    """The mean that gets there, by test, rival's wealth and rule's wealth."""
    stretches = [means for _, means in _solve(bellman, direction, n, keeps_policy=True)]
    return np.concatenate(stretches)[::-1].swapaxes(1, 2)
