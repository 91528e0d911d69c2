"""Exact outcomes of alpha-investing under fixed means or an iid prior, by a backward recursion."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.analytic.batteries import Totals
from jaxfdr.analytic.groups import Groups, Rates, reciprocal_rule
from jaxfdr.analytic.wealth_grid import WealthGrid


def _rates(grid: WealthGrid, group: Groups) -> Rates:
    return Rates(*(field[:, 0] for field in group.rates(grid.cutoff, grid.sides)))


def _recurse(grid: WealthGrid, groups: Groups, n: int, step: Any, last: Array) -> Array:
    """Runs `step(values, rates)` back over n tests, which form one group or are a group each."""
    shared = _rates(grid, groups) if len(groups.counts) == 1 else None

    def visit(values: Array, group: Any) -> tuple[Array, None]:
        return step(values, shared or _rates(grid, Groups(*(part[None] for part in group)))), None

    each = None if shared else groups
    values, _ = lax.scan(jax.checkpoint(visit, prevent_cse=False), last, each, length=n, reverse=True)
    return grid.start(values)[0]


def stream_loss(grid: WealthGrid, groups: Groups, n: int) -> Array:
    """The risk alone, at a hundredth of the cost of `stream_totals`."""

    def step(values: Array, rates: Rates) -> Array:
        after_miss, stake = grid.branches(values)
        return rates.kept_loss + rates.missed_loss + after_miss + rates.power * stake

    return _recurse(grid, groups, n, step, jnp.zeros_like(grid.cutoff))


def stream_totals(grid: WealthGrid, groups: Groups, n: int) -> Totals:
    """Every outcome. The FDR comes from E[exp(-x R)] and E[V exp(-x R)] at the nodes of `reciprocal_rule`."""
    nodes, weights = reciprocal_rule(jnp.asarray(float(n)), 72)
    discount, plain, weighted = jnp.exp(-nodes), slice(4, 4 + len(nodes)), slice(4 + len(nodes), None)

    def step(values: Array, rates: Rates) -> Array:
        missed, rejected = grid.missed(values), grid.rejected(values)
        power, false, loss = (
            rates.power[:, None],
            rates.false[:, None],
            (rates.kept_loss + rates.missed_loss)[:, None],
        )
        gains = [
            jnp.hstack([loss, power, false]) + power * rejected[:, :3],
            false + (power - false) * rejected[:, 3:4],
            power * discount * rejected[:, plain],
            discount * (power * rejected[:, weighted] + false * rejected[:, plain]),
        ]
        return (1 - power) * missed + jnp.hstack(gains)

    last = jnp.zeros((len(grid.cutoff), 4 + 2 * len(nodes))).at[:, plain].set(1)
    values = _recurse(grid, groups, n, step, last)
    return Totals(values[0], values[1], values[2], values[weighted] @ weights, values[3])
