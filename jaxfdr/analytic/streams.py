"""Exact outcomes of alpha-investing under fixed means or an iid prior, by a backward recursion."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxfdr.analytic.batteries import Totals, reciprocal_rule
from jaxfdr.analytic.wealth_grid import WealthGrid, certain_grid
from jaxfdr.models.groups import GroupLaw, Rates
from jaxfdr.numerics.kernels import one_kernel

_RECIPROCAL_NODES = 72
# What `stream_totals` carries for each wealth, over the tests to come. `_SUMS` are the loss, R and V.
# At each node x of `reciprocal_rule`, `_DISCOUNT` is E exp(-x R) and `_FALSE` is E[V exp(-x R)].
_SUMS = slice(0, 3)
_ANY_FALSE = 3
_DISCOUNT = slice(4, 4 + _RECIPROCAL_NODES)
_FALSE = slice(_DISCOUNT.stop, _DISCOUNT.stop + _RECIPROCAL_NODES)


def _rates(grid: WealthGrid, group: GroupLaw) -> Rates:
    return Rates(*(field[:, 0] for field in group.rates(grid.cutoff, grid.sides)))


def _recurse(grid: WealthGrid, groups: GroupLaw, n: int, certain: int, step: Partial, last: Array) -> Array:
    """Runs `step(grid, values, rates)` back over n tests, which form one group or are a group each.

    The first `certain` tests have level 1, and the grid starts after them.
    """

    def run(grid: WealthGrid, tests: slice, last: Array) -> Array:
        shared = _rates(grid, groups) if len(groups.counts) == 1 else None
        each = None if shared else jax.tree.map(lambda part: part[tests], groups)

        @one_kernel
        def whole(
            step: Partial, grid: WealthGrid, shared: Rates | None, each: GroupLaw | None, last: Array
        ) -> Array:
            def visit(values: Array, group: GroupLaw | None) -> tuple[Array, None]:
                rates = shared or _rates(grid, jax.tree.map(lambda part: part[None], group))
                return step(grid, values, rates), None

            visit = jax.checkpoint(visit, prevent_cse=False)
            return grid.start(lax.scan(visit, last, each, length=tests.stop - tests.start, reverse=True)[0])

        return whole(step, grid, shared, each, last)

    values = run(grid, slice(certain, n), last)
    return (run(certain_grid(grid.sides), slice(0, certain), values) if certain else values)[0]


def stream_loss(grid: WealthGrid, groups: GroupLaw, n: int, certain: int) -> Array:
    """The risk alone, at a hundredth of the cost of `stream_totals`."""

    def step(grid: WealthGrid, values: Array, rates: Rates) -> Array:
        after_miss, stake = grid.branches(values)
        return rates.loss + after_miss + rates.power * stake

    return _recurse(grid, groups, n, certain, Partial(step), jnp.zeros_like(grid.cutoff))


def stream_totals(grid: WealthGrid, groups: GroupLaw, n: int, certain: int) -> Totals:
    """Every outcome."""
    nodes, weights = reciprocal_rule(jnp.asarray(float(n)), _RECIPROCAL_NODES)

    def step(discount: Array, grid: WealthGrid, values: Array, rates: Rates) -> Array:
        missed, rejected = grid.missed(values), grid.rejected(values)
        loss, power, false = (part[:, None] for part in (rates.loss, rates.power, rates.false))
        gains = [
            jnp.hstack([loss, power, false]) + power * rejected[:, _SUMS],
            false + (power - false) * rejected[:, _ANY_FALSE, None],
            power * discount * rejected[:, _DISCOUNT],
            discount * (power * rejected[:, _FALSE] + false * rejected[:, _DISCOUNT]),
        ]
        return (1 - power) * missed + jnp.hstack(gains)

    last = jnp.zeros((len(grid.cutoff), _FALSE.stop)).at[:, _DISCOUNT].set(1)
    values = _recurse(grid, groups, n, certain, Partial(step, jnp.exp(-nodes)[None]), last)
    loss, rejections, false = values[_SUMS]
    return Totals(loss, rejections, false, false_share=values[_FALSE] @ weights, any_false=values[_ANY_FALSE])
