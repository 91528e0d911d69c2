"""The compiled program: runs a chunk of replicates, block by block, and reduces it to a summary."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core.metrics import Scoring, Term
from jaxfdr.montecarlo.controls import Controls
from jaxfdr.montecarlo.dense import ModelRun, map_family, run_dense
from jaxfdr.montecarlo.interactive import run_interactive
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.moments import Histogram, Moments, Summary
from jaxfdr.montecarlo.stored import StoredTests, battery_totals, threshold_totals
from jaxfdr.montecarlo.tail import Tail, fill_tail
from jaxfdr.montecarlo.tally import Scorer, outcome_of
from jaxfdr.numerics.draws import Draws, tile_count
from jaxfdr.procedures.base import Form, Stream


class Job(eqx.Module):
    """All that a chunk needs. Procedures of one class are stacked into a family, which compiles once.

    Each replicate gives every procedure a value for each of `columns`, from the `counted` totals.
    `array_size` is n if the model or a battery takes its tests as one array, of a compiled shape.
    """

    model: Any
    streams: tuple[Stream, ...]
    batteries: tuple[Any, ...]
    tail: Tail | None
    scoring: Scoring
    controls: Controls
    layout: Layout = eqx.field(static=True)
    procedure_count: int = eqx.field(static=True)
    counted: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[Term, ...] = eqx.field(static=True)
    array_size: int = eqx.field(static=True)
    keeps_histogram: bool = eqx.field(static=True, default=False)

    def tables(self) -> list[Any]:
        """What each family of batteries works out once for the whole chunk."""
        sizes = jnp.asarray(self.model.n, float), self.layout.capacity + self.layout.rows
        return [
            None if family.form is Form.WHOLE else map_family(lambda each: each.cutoff_tables(*sizes), family)
            for family in self.batteries
        ]

    def storage(self) -> StoredTests | None:
        """Effects that are the same in every replicate are written here, once for the whole chunk."""
        rows = self.layout.stored_tiles * self.layout.rows
        if not rows:
            return None
        if not (self.model.is_shared() and (self.tail is None or self.tail.signals.cdf is None)):
            return StoredTests.blank(self.model, self.layout, None)
        # Such effects take no random numbers, so any key will do.
        whole = Draws(jnp.zeros(2, jnp.uint32), jnp.zeros(1, jnp.uint32), jnp.int64(0), rows)
        length = self.model.n if self.tail is None else self.tail.signals.fewest
        tile, _ = ModelRun.start(self.model, whole).next_tile(self.model, whole, length)
        return StoredTests.blank(self.model, self.layout, tile.effects)

    def run_block(self, draws: Draws, stored: Any, tables: list[Any]) -> tuple[dict[str, Array], Any, Array]:
        """Totals shaped (procedures, lanes), streams first; the storage, to use again; any faults."""
        scorer = Scorer(self.scoring, self.layout, self.counted, self.controls)
        totals, faults = [], jnp.int32(0)
        stored = stored and stored.cleared()
        if self.model.is_interactive:
            totals = run_interactive(self.model, self.array_size, self.streams, draws, scorer)
        elif self.tail is None:
            stored, totals, faults = run_dense(self.model, self.streams, draws, stored, scorer)
        else:
            stored = fill_tail(self.model, self.tail, draws, stored, self.layout)

        def decide(member: tuple[Any, Any]) -> tuple[dict[str, Array], Array]:
            procedure, table = member
            if procedure.form is Form.WHOLE:
                return battery_totals(procedure, stored, self.array_size, scorer)
            return threshold_totals(procedure, table, stored, self.model.n, scorer), jnp.int32(0)

        for family in zip(self.batteries, tables, strict=True):
            more, refusals = map_family(decide, family)
            totals.append(more)
            faults = jnp.maximum(faults, refusals.max(0))
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *totals), stored, faults


def fold_blocks(
    add_block: Callable[[Any, Draws, Array], Any],
    start: Any,
    layout: Layout,
    key: Array,
    first: Array,
    size: Array,
) -> Any:
    """Folds over the blocks of a chunk. `add_block` also gets a mask of the lanes that count."""

    def visit(block: Array | int, carry: Any) -> Any:
        offsets = block * layout.lanes + jnp.arange(layout.lanes)
        draws = Draws(key, (first + offsets).astype(jnp.uint32), jnp.int64(0), layout.rows, layout.unroll)
        return add_block(carry, draws, offsets < size)

    if layout.one_block:
        return visit(0, start)
    return lax.fori_loop(0, tile_count(size, layout.lanes), visit, start)


def summarise_chunk(job: Job, key: Array, first: Array, size: Array) -> Summary:
    """The summary of `size` replicates from `first` on."""
    tables = job.tables()

    def add_block(carry: tuple[Summary, Any], draws: Draws, counted: Array) -> tuple[Summary, Any]:
        (moments, histogram, fault), stored = carry
        totals, stored, faults = job.run_block(draws, stored, tables)
        outcome = outcome_of(totals, job.model.n)
        columns = [totals[term] if term in totals else outcome.value_of(term) for term in job.columns]
        moments = moments.merged(
            Moments.of(jnp.stack(columns, 1, dtype=float).reshape(-1, draws.lanes), counted)
        )
        histogram = histogram and histogram.including(outcome.false_share, counted)
        return Summary(moments, histogram, jnp.maximum(fault, (faults * counted).max())), stored

    histogram = Histogram.empty(job.procedure_count) if job.keeps_histogram else None
    empty = Summary(Moments.empty(job.procedure_count * len(job.columns)), histogram, jnp.int32(0))
    return fold_blocks(add_block, (empty, job.storage()), job.layout, key, first, size)[0]
