"""A penalised rule on counts. Only where a score falls short of its cutoff does its value matter."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.counts.knots import Knot
from jaxfdr.montecarlo.counts.law import chance_between
from jaxfdr.montecarlo.counts.scores import CountedScores, Drawn
from jaxfdr.procedures.penalized import signed_root
from jaxfdr.procedures.scores import signed_square

_HALVINGS = 56


class _Walk(NamedTuple):
    """The size so far, how far its gain falls short of the best, and the threshold of that best."""

    size: Array
    deficit: Array
    best: Array


def penalized_decision(rule: Any, scores: CountedScores) -> Knot:
    """Walks up from size 0 to the step-up size, past which every score costs more than it gains."""
    largest = rule.largest_size(scores.n)

    def price(k: Array) -> Array:
        return rule.price(jnp.clip(k, 1, scores.n), scores.n)

    def cutoff(k: Array, applies: Array) -> Array:
        return jnp.where(applies, signed_root(price(k)), jnp.inf)

    most = scores.most if largest is None else jnp.minimum(scores.most, largest)
    highest = scores.until_still(lambda k: jnp.minimum(k, scores.count(cutoff(k, k > 0))), most)

    def leap(state: tuple[_Walk, Array]) -> tuple[_Walk, Array]:
        """From a best size, every score that passes the next cutoff only gains."""
        walk = state[0]
        here = cutoff(walk.size + 1, (walk.deficit == 0) & (walk.size < highest))
        count = scores.count(here)
        leaps = (count > walk.size) & (count <= highest)
        return _Walk(
            jnp.where(leaps, count, walk.size), walk.deficit, jnp.where(leaps, here, walk.best)
        ), leaps.any()

    def advance(walk: _Walk) -> _Walk:
        walk, _ = scores.repeat(lambda state: state[1], leap, (walk, jnp.array(True)))
        is_open = walk.size < highest
        knot = _next_score(scores, walk.size, is_open)
        size = jnp.where(is_open, scores.total(knot), walk.size)
        deficit = walk.deficit - jnp.where(
            is_open, (size - walk.size) * (signed_square(knot.cutoff) - price(size)), 0
        )
        return _Walk(
            size, deficit.clip(0), jnp.where((deficit < 0) & (size <= highest), knot.cutoff, walk.best)
        )

    start = _Walk(0 * highest, 0 * highest, jnp.full_like(highest, jnp.inf))
    best = scores.repeat(lambda walk: (walk.size < highest).any(), advance, start).best
    assert scores.cell.drawn.table is not None
    return scores.cell.drawn.table.around(best)[0]


def _next_score(scores: CountedScores, size: Array, is_open: Array) -> Knot:
    """Draws the largest score after the first `size`, and records a knot on either side of it."""
    _, steps, table = scores.cell.drawn
    assert table is not None
    law, sides = scores.law, scores.sides
    lower, upper = table.around(table.highest_with_more(size))
    trials = lower.counts - upper.counts
    # The largest of a group's scores between the two knots has this chance between it and the upper one.
    chances = -jnp.expm1(jnp.log(scores.uniforms()(0)) / trials) * chance_between(lower.shares, upper.shares)

    def reaching(cutoff: Array) -> Array:
        return (trials > 0) & (chance_between(law.share(cutoff, sides), upper.shares) >= chances)

    def halve(_: Any, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, counts = bracket
        middle = (low + high) / 2
        reached = reaching(middle)
        rises = (middle > low) & (middle < high) & reached.any(0)
        falls = (middle > low) & ~reached.any(0)
        return (
            jnp.where(rises, middle, low),
            jnp.where(falls, middle, high),
            jnp.where(rises[None], reached, counts),
        )

    beyond_all = jnp.abs(law.means + law.shifts).max(0) + 40
    bracket = lower.cutoff, jnp.minimum(upper.cutoff, beyond_all), trials
    low, high, counts = lax.fori_loop(0, _HALVINGS, halve, bracket)
    above, below = scores.knot_at(high, upper.counts), scores.knot_at(low, upper.counts + counts)
    table = table.inserted(above, (lower, upper), is_open & (high < upper.cutoff), law, sides)
    table = table.inserted(below, (lower, above), is_open & (low > lower.cutoff), law, sides)
    scores.cell.drawn = Drawn(below, steps + is_open, table)
    return below
