"""The dense path: draws every test in order. Streams run as it goes, and batteries keep the tests."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core.spec import is_wholly_built_in
from jaxfdr.models.evidence import EvidenceModel
from jaxfdr.montecarlo.evalues import stream_and_pvalues
from jaxfdr.montecarlo.faults import fault
from jaxfdr.montecarlo.stored import StoredTests
from jaxfdr.montecarlo.tally import Scorer, Tally, Tile, column_sums
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import Draws
from jaxfdr.numerics.fusion import computed_once
from jaxfdr.procedures.base import LEAST_LEVEL, Stream

_TINY_EFFECT = 1e-30


def _replaced(effects: Array) -> Array:
    """The effects in float32. One that is too small for that is still not a null."""
    narrow = effects.astype(jnp.float32)
    return jnp.where((narrow == 0) & (effects != 0), jnp.copysign(jnp.float32(_TINY_EFFECT), narrow), narrow)


def _floored(effects: Array) -> Array:
    """The same without a comparison, whose outcome a GPU would store."""
    return (jnp.sign(effects) * jnp.maximum(jnp.abs(effects), _TINY_EFFECT)).astype(jnp.float32)


class ModelRun(NamedTuple):
    """A model part of the way through its tests. `spoiled` marks the replicates in which it gave a NaN."""

    state: Any
    spoiled: Array

    @staticmethod
    def start(model: Any, draws: Draws, factors: Array | None = None) -> "ModelRun":
        state = model.first_state(draws) if factors is None else model.first_state_given(factors, draws)
        return ModelRun(state, jnp.zeros(draws.lanes, bool))

    def next_tile(self, model: EvidenceModel, draws: Draws, length: Any) -> tuple[Tile, "ModelRun"]:
        """The tests of `draws`, in replicates that end after `length` tests."""
        (statistics, effects, errors, evalues), state = model.observe(draws, self.state)
        present = draws.positions < jnp.atleast_2d(length)

        def narrowed(values: Array) -> Array:
            values = jnp.broadcast_to(values, (draws.rows, draws.lanes))
            return jnp.where(present, values.astype(jnp.float32), jnp.nan)

        if statistics is not None and model.null_law is not None:
            statistics = model.null_law.z_scores(statistics)
        narrow = lax.platform_dependent(jnp.asarray(effects, float), cpu=_replaced, default=_floored)
        tile = Tile(jnp.where(present, narrow, 0), *jax.tree.map(narrowed, (errors, statistics)))
        if is_wholly_built_in(model):
            return tile, ModelRun(state, self.spoiled)
        missing = present & (jnp.isnan(tile.z) | jnp.isnan(tile.effects))
        if evalues is not None:
            evalues = jnp.broadcast_to(evalues, missing.shape).astype(float)
            missing |= present & ~(evalues >= 0)
            tile = tile._replace(evalues=jnp.where(present, evalues, jnp.nan))
        return tile, ModelRun(state, self.spoiled | missing.any(0))

    def fault(self, model: EvidenceModel) -> Array:
        cause = "gave a NaN or a negative e-value" if model.has_evalues else "or its noise gave a NaN"
        return fault(f"In a replicate, {type(model).__name__} {cause}.", self.spoiled)


def across_lanes(stream: Stream, method: Callable[..., Any]) -> Callable[..., Any]:
    """A stream's method on many replicates at once."""
    # A long state vectorises only with the lanes last, and `vmap` would move them to the front.
    return method if stream.broadcasts else jax.vmap(method)


def first_states(stream: Stream, lanes: int) -> Any:
    """The state before the first test, for `across_lanes`."""
    return jax.vmap(stream.init, out_axes=-1 if stream.broadcasts else 0, axis_size=lanes)()


def verdict(level: Array, rejected: Array) -> Array:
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


class StreamRun(NamedTuple):
    """A stream procedure part of the way through."""

    state: Any
    tally: Tally
    unresolved: Array

    @staticmethod
    def start(stream: Stream, scorer: Scorer) -> "StreamRun":
        layout = scorer.layout
        return StreamRun(
            first_states(stream, layout.lanes), scorer.empty(), jnp.zeros(layout.partial, jnp.int32)
        )

    def advance(
        self, stream: Stream, tile: Tile, pvalues: Array, draws: Draws, scorer: Scorer
    ) -> "StreamRun":
        def step(state: Any, pvalue: Array) -> tuple[Any, Array]:
            state, decision = across_lanes(stream, stream.step)(state, pvalue)
            return state, verdict(*decision)

        def tallied(run: StreamRun, tile: Tile, state: Any, verdicts: Array) -> StreamRun:
            tally = scorer.add(run.tally, stream, tile, verdicts < 0, jnp.abs(verdicts))
            unresolved = column_sums(~(verdicts > -jnp.inf), scorer.layout)
            return StreamRun(state, tally, run.unresolved + unresolved)

        def step_and_tally(run: StreamRun, test: tuple[Tile, Array]) -> tuple[StreamRun, None]:
            state, verdicts = step(run.state, test[1])
            # Without the barrier, the tally's kernel would be handed each level in float64.
            row, verdicts = jax.tree.map(
                lambda each: each[None], (test[0], lax.optimization_barrier(verdicts))
            )
            return tallied(run, row, state, verdicts), None

        if scorer.layout.fused:  # to stack the verdicts would copy them
            return draws.scan(step_and_tally, self, (tile, pvalues))[0]
        return tallied(self, tile, *draws.scan(step, self.state, pvalues))


def family_size(family: Any) -> int:
    """The number of procedures in a stack."""
    return next(map(len, jax.tree.leaves(family)), 1)


def map_family(function: Callable[[Any], Any], family: Any) -> Any:
    """Applies `function` to each procedure of a stack in turn."""
    return lax.scan(lambda _, each: (None, function(each)), None, family, length=family_size(family))[1]


def run_dense(
    model: EvidenceModel,
    families: Sequence[Stream],
    draws: Draws,
    stored: StoredTests,
    scorer: Scorer,
    factors: Array | None = None,
) -> tuple[StoredTests, list[dict[str, Array]], Array]:
    """Returns the stored tests, the totals of each family of streams, and any faults.

    `factors` take the place of the common factors that the model would draw.
    """
    rows = scorer.layout.rows
    n = jnp.asarray(model.n, jnp.int64)

    def visit(index: Array, carry: tuple[ModelRun, list[StreamRun], StoredTests]) -> Any:
        source, runs, stored = carry
        here = draws.at(index * rows, rows)
        tile, source = source.next_tile(model, here, n)
        if families:
            tile = jax.tree.map(computed_once, tile)
        pvalues = {sides: gaussian.fast_pvalue(tile.z, sides) for sides in {f.sides for f in families}}

        def advance(run: StreamRun, stream: Stream) -> StreamRun:
            stream, tested = stream_and_pvalues(stream, tile, pvalues[stream.sides])
            return run.advance(stream, tile, tested, here, scorer)

        def advance_family(run: StreamRun, family: Stream) -> StreamRun:
            # Side by side, long states would leave the cache, and each index into them would become a gather.
            if family.broadcasts:
                return map_family(lambda each: advance(*each), (run, family))
            return jax.vmap(advance)(run, family)

        # The steps are one kernel even where the whole chunk cannot be.
        runs = list(map(scorer.layout.kernel(advance_family), runs, families))
        return source, runs, stored.appended(tile) if scorer.layout.capacity else stored

    runs = [jax.vmap(lambda s: StreamRun.start(s, scorer), axis_size=family_size(f))(f) for f in families]
    start = (ModelRun.start(model, draws, factors), runs, stored)
    source, runs, stored = lax.fori_loop(0, scorer.layout.test_tiles(n), visit, start)
    faults, totals = source.fault(model), []
    for run, family in zip(runs, families, strict=True):
        faults = jnp.maximum(faults, unresolved_fault(family, run.unresolved.any((0, 1))))
        totals.append(jax.vmap(scorer.totals, (0, None))(run.tally, family.sides))
    return stored, totals, faults
