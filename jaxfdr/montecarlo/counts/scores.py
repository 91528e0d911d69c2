"""Scores that are drawn only as a procedure counts them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.montecarlo.counts.knots import Knot, Table
from jaxfdr.montecarlo.counts.law import Conditional, chance_between
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.binomial import Uniforms, binomial
from jaxfdr.numerics.draws import Draws
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.procedures.scores import Scores

MOST_STEPS = 1 << 20


class Drawn(NamedTuple):
    """The `last` knot asked for, and how many each lane has drawn, which addresses its next draw.

    A rule whose cutoffs only rise never looks back, and so needs no `table` when it runs alone.
    """

    last: Knot
    steps: Array
    table: Table | None


@dataclasses.dataclass
class Cell:
    """Holds what has been drawn while a procedure is traced."""

    drawn: Drawn


class CountedScores(Scores):
    """Each count adds to what the `cell` holds. A test outside the groups may have the score `extra`."""

    size: Array
    ceiling: Array
    extra: Array | None
    law: Conditional
    top: Knot
    draws: Draws
    cell: Cell = eqx.field(static=True)
    sides: int = eqx.field(static=True)

    @property
    def n(self) -> Array:
        return self.size

    @property
    def most(self) -> Array:
        return self.ceiling

    def cutoff(self, level: Array) -> Array:
        return gaussian.precise_cutoff(jnp.broadcast_to(level, self.ceiling.shape), self.sides)

    def from_z(self, z: Array) -> Array:
        return z

    def count(self, threshold: Array) -> Array:
        last, steps, table = self.cell.drawn
        threshold = computed_once(threshold)
        lower, upper = table.around(threshold) if table else (last, self.top)
        is_new = (threshold > lower.cutoff) & (threshold < jnp.inf)
        knot = self.knot_at(threshold, upper.counts)
        trials = jnp.where(is_new[None], lower.counts - upper.counts, 0)
        odds = chance_between(knot.shares, upper.shares), chance_between(lower.shares, knot.shares)
        knot = knot._replace(counts=upper.counts + binomial(self.uniforms(), trials, *odds))
        table = table and table.inserted(knot, (lower, upper), is_new, self.law, self.sides)
        knot = knot.where(is_new, lower.where(threshold < jnp.inf, self.top))
        self.cell.drawn = Drawn(knot, steps + is_new, table)
        return self.total(knot)

    def total(self, knot: Knot) -> Array:
        return knot.counts.sum(0) + (0 if self.extra is None else self.extra >= knot.cutoff)

    def knot_at(self, cutoff: Array, counts: Array) -> Knot:
        has_loss = self.top.kept_losses is not None
        losses = computed_once(self.law.kept_loss(cutoff, self.sides)) if has_loss else None
        return Knot(cutoff, counts, self.law.share(cutoff, self.sides), losses)

    def uniforms(self) -> Uniforms:
        """Those of each lane's next step, for each group."""
        groups = len(self.top.counts)
        positions = groups * self.cell.drawn.steps[None] + jnp.arange(groups, dtype=jnp.uint32)[:, None]
        return lambda channel: self.draws.uniform(channel, positions)

    def count_above(self, level: Array) -> Array:
        return self.n - self.count(self.cutoff(level))

    def repeat(self, goes_on: Callable[[Any], Array], move: Callable[[Any], Any], start: Any) -> Any:
        def step(state: tuple[Any, Drawn]) -> tuple[Any, Drawn]:
            self.cell.drawn = state[1]
            return move(state[0]), self.cell.drawn

        def has_room(drawn: Drawn) -> Any:
            return ~drawn.table.overflowed if drawn.table else ~(drawn.steps >= MOST_STEPS).any()

        start = start, self.cell.drawn
        end, self.cell.drawn = lax.while_loop(
            lambda state: goes_on(state[0]) & has_room(state[1]), step, start
        )
        return end
