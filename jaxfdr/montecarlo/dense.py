"""The dense path: draws every test in order. Streams run as it goes, and batteries keep the tests."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.draws import Draws
from jaxfdr.models.base import Model
from jaxfdr.montecarlo.faults import fault
from jaxfdr.montecarlo.sheet import Sheet
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, column_sums
from jaxfdr.procedures.base import LEAST_LEVEL, Stream
from jaxfdr.runtime import computed_once
from jaxfdr.spec import is_built_in, is_wholly_built_in

MEAN_PART, NOISE_PART = 0, 1


def narrow_means(model: Model, means: Array, present: Array) -> Array:
    """The means as a `Tile` holds them."""
    means = jnp.asarray(means, jnp.float64) * (1 / model.sigma)
    narrow = means.astype(jnp.float32)
    # A mean too small for float32 is still not a null.
    narrow = jnp.where((narrow == 0) & (means != 0), jnp.copysign(jnp.float32(1e-30), narrow), narrow)
    return jnp.where(present, narrow, 0)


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
        if not is_built_in(model.noise):  # a NaN would pass for a slot without a test, where this is refused
            noise = jnp.where(jnp.isnan(noise), jnp.inf, noise)
        mean, mean_state = model.respond(draws.part(MEAN_PART), noise, self.mean_state)
        present = draws.positions < length
        tile = Tile(
            narrow_means(model, mean, present), jnp.where(present, noise.astype(jnp.float32), jnp.nan)
        )
        return tile, ModelRun(mean_state, noise_state)


class StreamRun(NamedTuple):
    """A stream procedure part of the way through."""

    state: Any
    tally: Tally
    unresolved: Array

    @staticmethod
    def start(stream: Stream, scorer: Scorer) -> "StreamRun":
        state = stream.side_by_side(scorer.layout.lanes).init()
        return StreamRun(state, scorer.empty(), jnp.zeros(scorer.layout.partial, jnp.int32))

    def advance(
        self, stream: Stream, tile: Tile, pvalues: Array, draws: Draws, scorer: Scorer
    ) -> "StreamRun":
        def step(state: Any, pvalue: Array) -> tuple[Any, Array]:
            state, level = stream.side_by_side(draws.lanes).step(state, pvalue)
            return state, verdict(pvalue <= level, level)

        state, verdicts = draws.scan(step, self.state, pvalues)
        tally = scorer.add(self.tally, stream, tile, verdicts < 0, jnp.abs(verdicts))
        return StreamRun(state, tally, self.unresolved + column_sums(~(verdicts > -jnp.inf), scorer.layout))


def verdict(rejected: Array, level: Array) -> Array:
    """All that a tally needs, in one float32: the level, negated by a rejection; -inf or NaN if unresolved.

    With a level and its p-value both at the floor, nothing tells which is the smaller.
    """
    narrow = jnp.clip(level, jnp.finfo(jnp.float32).tiny, 1).astype(jnp.float32)
    unresolved = level <= jnp.where(rejected, gaussian.SMALLEST_LEVEL, LEAST_LEVEL)
    return jnp.where(unresolved, -jnp.inf, jnp.where(rejected, -narrow, narrow))


def unresolved_fault(stream: Stream, applies: Array) -> Array:
    """For the replicates in which a `verdict` was unresolved."""
    cause = "fell below 1e-307 with its p-value, too small to compare; use smaller means, or keep more wealth"
    if not is_wholly_built_in(stream):
        cause = f"became NaN or negative, or {cause}"
    return fault(f"In a replicate, {type(stream).__name__}'s level {cause}.", applies)


def family_size(family: Any) -> int:
    """The number of procedures in a stack."""
    return next(map(len, jax.tree.leaves(family)), 1)


def map_family(function: Callable[[Any], Any], family: Any) -> Any:
    """Applies `function` to each procedure of a stack in turn."""
    return lax.scan(lambda _, each: (None, function(each)), None, family, length=family_size(family))[1]


def run_dense(
    model: Model, families: Sequence[Stream], draws: Draws, sheet: Sheet, scorer: Scorer
) -> tuple[Sheet, list[Array], Array]:
    """Returns the filled sheet, the outcomes of each stacked family of streams, and any faults."""
    rows = scorer.layout.rows
    n = jnp.asarray(model.n, jnp.int64)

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
    _, runs, sheet = lax.fori_loop(0, scorer.layout.test_tiles(n), visit, start)
    faults = jnp.zeros(draws.lanes, jnp.int32)
    for run, family in zip(runs, families, strict=True):
        faults = jnp.maximum(faults, unresolved_fault(family, run.unresolved.any((0, 1))))
    return sheet, [jnp.stack(jax.vmap(scorer.outcome)(run.tally), axis=1) for run in runs], faults
