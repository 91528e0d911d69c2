"""The dense path: draws every test in order. Streams run as it goes, and batteries keep the tests."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.draws import Draws
from jaxfdr.models.base import Model
from jaxfdr.montecarlo.sheet import Sheet
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, make_tile
from jaxfdr.procedures.base import Stream
from jaxfdr.runtime import computed_once

MEAN_PART, NOISE_PART = 0, 1


class ModelRun(NamedTuple):
    """A model part of the way through its tests."""

    mean_state: Any
    noise_state: Any

    @staticmethod
    def start(model: Model, draws: Draws) -> "ModelRun":
        return ModelRun(model.init(draws.part(MEAN_PART)), model.noise.init(draws.part(NOISE_PART)))

    def next_tile(self, model: Model, draws: Draws, length: Array) -> tuple[Tile, "ModelRun"]:
        """The tests of `draws`, in replicates that end after `length` tests."""
        noise, noise_state = model.noise.draw(draws.part(NOISE_PART), self.noise_state)
        mean, mean_state = model.respond(draws.part(MEAN_PART), noise, self.mean_state)
        tile = make_tile(jnp.asarray(mean, jnp.float64) / model.sigma, noise, draws.positions < length)
        return tile, ModelRun(mean_state, noise_state)


class StreamRun(NamedTuple):
    """A stream procedure part of the way through. Lanes are the first axis of its state."""

    state: Any
    tally: Tally
    underflowed: Array

    @staticmethod
    def start(stream: Stream, scorer: Scorer) -> "StreamRun":
        state = jax.vmap(stream.init, axis_size=scorer.layout.lanes)()
        return StreamRun(state, scorer.empty(), jnp.zeros((scorer.layout.rows, scorer.layout.lanes), bool))

    def advance(
        self, stream: Stream, tile: Tile, pvalues: Array, draws: Draws, scorer: Scorer
    ) -> "StreamRun":
        step = jax.vmap(stream.step)
        state, levels = draws.scan(step, self.state, pvalues)
        rejected = pvalues <= levels
        underflowed = self.underflowed | is_unresolved(rejected, levels)
        return StreamRun(state, scorer.add(self.tally, stream, tile, rejected, levels), underflowed)


def is_unresolved(rejected: Array, level: Array) -> Array:
    """With a level and its p-value both at the floor, nothing tells which is the smaller."""
    return rejected & (level <= gaussian.SMALLEST_LEVEL)


def family_size(family: Any) -> int:
    """The number of procedures in a stack."""
    return next(map(len, jax.tree.leaves(family)), 1)


def map_family(function: Callable[[Any], Any], family: Any) -> Any:
    """Applies `function` to each procedure of a stack in turn."""
    return lax.scan(lambda _, each: (None, function(each)), None, family, length=family_size(family))[1]


def tile_count(length: Array, rows: int) -> Array:
    """The tiles that `length` tests fill."""
    return (length + (rows - 1)) // rows


def run_dense(
    model: Model, families: Sequence[Stream], draws: Draws, sheet: Sheet, scorer: Scorer
) -> tuple[Sheet, list[Array], Array]:
    """Returns the filled sheet, the outcomes of each stacked family of streams, and an underflow flag."""
    rows, n = scorer.layout.rows, jnp.asarray(model.n, jnp.int64)

    def visit(index: Array, carry: tuple[ModelRun, list[StreamRun], Sheet]) -> Any:
        source, runs, sheet = carry
        here = draws.at(index * rows, rows)
        tile, source = source.next_tile(model, here, n)
        if families:
            tile = jax.tree.map(computed_once, tile)
        pvalues = {sides: gaussian.fast_pvalue(tile.z, sides) for sides in {f.sides for f in families}}

        def advance(run: StreamRun, stream: Stream) -> StreamRun:
            return run.advance(stream, tile, pvalues[stream.sides], here, scorer)

        runs = [jax.vmap(advance)(run, family) for run, family in zip(runs, families, strict=True)]
        return source, runs, sheet.appended(tile) if scorer.layout.capacity else sheet

    runs = [jax.vmap(lambda s: StreamRun.start(s, scorer), axis_size=family_size(f))(f) for f in families]
    start = (ModelRun.start(model, draws), runs, sheet)
    _, runs, sheet = lax.fori_loop(0, tile_count(n, rows), visit, start)
    underflowed = jnp.array([run.underflowed.any() for run in runs], bool).any()
    return sheet, [jnp.stack(jax.vmap(scorer.outcome)(run.tally), axis=1) for run in runs], underflowed
