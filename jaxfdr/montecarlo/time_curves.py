"""`curves`: the wealth, FDR and power of streams against time."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr import checks, gaussian
from jaxfdr.draws import Draws
from jaxfdr.metrics import Metric, Scoring, is_null
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.vetting import vet_model
from jaxfdr.montecarlo.dense import ModelRun, unresolved_fault, verdict
from jaxfdr.montecarlo.estimates import Estimates
from jaxfdr.montecarlo.kernel import Job, fold_blocks
from jaxfdr.montecarlo.moments import Moments, Summary
from jaxfdr.montecarlo.plan import make_plan
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.procedures.base import Stream, procedure_list
from jaxfdr.procedures.vetting import vet_procedure
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row
from jaxfdr.runtime import current_device, local_devices
from jaxfdr.spec import with_array_leaves

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class _Reading(NamedTuple):
    wealth: Any
    false_share: Any
    true_rejections: Any
    non_nulls: Any


_METRICS = {"wealth": Metric("wealth")} | {name: Scoring().metrics(1)[name] for name in ("fdr", "power")}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Curves(Result):
    """`rows[i]` is a figure after the first `times[i]` tests."""

    times: tuple[int, ...]

    def get(self, metric: str, procedure: Any = None, time: int | None = None) -> Row:
        """One row, at one of `times`: by default the last."""
        return self._at(max(self.times) if time is None else time).get(metric, procedure)

    def to_frame(self) -> "pd.DataFrame":
        return super().to_frame().assign(time=self.times)

    def to_dict(self) -> dict[str, Any]:
        whole = super().to_dict()
        return whole | {
            "rows": [row | {"time": time} for row, time in zip(whole["rows"], self.times, strict=True)]
        }

    def plot(self) -> "Figure":
        """Each metric against time, with its 95% band."""
        from jaxfdr.plots.lines import plot_lines

        return plot_lines(self.to_frame(), "time", title=self.rows[0].model)

    def _at(self, time: int) -> Result:
        checks.choice("time", time, dict.fromkeys(self.times))
        rows = tuple(row for row, each in zip(self.rows, self.times, strict=True) if each == time)
        return Result(rows, f"After test {time}; to_frame() has every time. {self.note}")

    def __repr__(self) -> str:
        return repr(self._at(max(self.times)))


class _Progress(NamedTuple):
    """Streams part of the way through. `counts` are the false and true rejections, and the non-nulls."""

    state: Any
    counts: Array
    readings: Array
    taken: Array
    unresolved: Array


def _summarise(job: Job, key: Array, first: Array, size: Array, times: Array) -> Summary:
    layout = job.layout
    stream = jax.tree.map(lambda leaf: leaf[0], job.streams[0])
    lanes = stream.side_by_side(layout.lanes)

    def add_test(before: _Progress, test: tuple[Array, Array, Array]) -> tuple[_Progress, None]:
        position, pvalue, null = test
        state, level = lanes.step(before.state, pvalue)
        rejected = pvalue <= level
        counts = before.counts + jnp.stack(jnp.broadcast_arrays(rejected & null, rejected & ~null, ~null))
        false, true, non_nulls = counts
        reading = _Reading(lanes.wealth(state), false / jnp.maximum(false + true, 1), true, non_nulls)
        # Each test overwrites the slot of the next time, so the test at that time has the last word.
        readings = lax.dynamic_update_index_in_dim(before.readings, jnp.stack(reading), before.taken, 0)
        taken = before.taken + (position + 1 == times[jnp.minimum(before.taken, len(times) - 1)])
        return _Progress(
            state, counts, readings, taken, before.unresolved | ~(verdict(rejected, level) > -jnp.inf)
        ), None

    def add_block(summary: Summary, draws: Draws, counted: Array) -> Summary:
        def add_tile(index: Array, carry: tuple[ModelRun, _Progress]) -> tuple[ModelRun, _Progress]:
            run, progress = carry
            here = draws.at(index * layout.rows, layout.rows)
            tile, run = run.next_tile(job.model, here, jnp.asarray(job.model.n))
            pvalues = gaussian.fast_pvalue(tile.z, stream.sides)
            tests = here.positions[:, 0], pvalues, is_null(tile.mean, stream.sides)
            return run, here.scan(add_test, progress, tests)[0]

        start = _Progress(
            state=lanes.init(),
            counts=jnp.zeros((3, layout.lanes)),
            readings=jnp.zeros((len(times) + 1, len(_Reading._fields), layout.lanes)),
            taken=jnp.int64(0),
            unresolved=jnp.zeros(layout.lanes, bool),
        )
        run = ModelRun.start(job.model, draws)
        _, end = lax.fori_loop(0, layout.test_tiles(job.model.n), add_tile, (run, start))
        moments = summary.moments.merged(Moments.of(end.readings[:-1], counted))
        return Summary(
            moments,
            None,
            jnp.maximum(summary.fault, unresolved_fault(stream, end.unresolved & counted).max()),
        )

    empty = Summary(Moments.empty(len(times), len(_Reading._fields)), None, jnp.int32(0))
    return fold_blocks(add_block, empty, layout, key, first, size)


@jax.jit
def _payout(stream: Stream) -> Array:
    """What a first rejection adds to the wealth, if there is one."""
    won, lost = (stream.wealth(stream.step(stream.init(), jnp.float64(p))[0]) for p in (0, 1))
    return jnp.nan_to_num(won - lost)


def curves(
    model: Model,
    procedures: Stream | Sequence[Stream],
    replicates: float = 10_000,
    seed: int = 0,
    *,
    points: int = 50,
    progress: bool = True,
) -> Curves:
    """The mean wealth, the FDR and the power of streams at up to `points` evenly spaced times."""
    model = require_model(model)
    count = checks.replicates(replicates)
    seed = checks.seed(seed)
    streams = [checks.instance("A procedure", p, Stream, "a stream") for p in procedure_list(procedures)]
    points = min(checks.whole("points", points, "[1, 1000]"), model.n)
    times = np.arange(1, points + 1) * model.n // points
    rows = []
    with jax.enable_x64(True), progress_bar("Simulating", count * len(streams), progress) as report:
        vet_model(model)
        for stream in streams:
            vet_procedure(stream, model.n)
            plan = make_plan(model, [stream], Scoring(), "dense", count, current_device())
            chunks = chunk_summaries(_summarise, plan, seed, range(count), local_devices(), times)
            summary = merged(chunks, report)
            labels = repr(model), repr(stream)
            events = np.array([_Reading(abs(_payout(with_array_leaves(stream))), 1, 1, 1)])
            for sums, products in zip(*summary.moments[1:], strict=True):
                covariance = np.nan_to_num(products) / (count * (count - 1.0))
                events[0, 1] = 1 / (1 + sums[2] / count)
                estimates = Estimates(count, sums[None] / count, covariance, events, events, _Reading)
                rows += [Row(*labels, name, *estimates.figure(each, 0)) for name, each in _METRICS.items()]
    note = f"{count:,} replicates, seed {seed}; low and high are a 95% interval."
    return Curves(tuple(rows), note, tuple(np.tile(np.repeat(times, len(_METRICS)), len(streams)).tolist()))
