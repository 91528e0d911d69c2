"""`curves`: the wealth, FDR and power of streams against time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.metrics import Metric, Scoring
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.core.results import Result, Row
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.models.evidence import EvidenceModel
from jaxfdr.models.vetting import require_model
from jaxfdr.montecarlo.estimates import Estimates
from jaxfdr.montecarlo.moments import Moments
from jaxfdr.montecarlo.readings import summarise_batch_readings, summarise_readings
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.numerics.runtime import local_devices
from jaxfdr.planner import plan_simulation
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.batched import Batched
from jaxfdr.procedures.overlap import Overlapping
from jaxfdr.procedures.vetting import Procedures, labelled_procedures, require_stream

_METRICS = [Metric("wealth", "wealth", smallest=0), *map(require_metric, ("fdr", "power"))]
_COLUMNS = ("rejections", *(term for metric in _METRICS for term in metric.terms))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Curves(Result):
    """`rows[i]` is a figure after the first `times[i]` tests."""

    times: tuple[int, ...]

    def get(self, metric: str, procedure: Any = None, time: int | None = None) -> Row:
        """One row, at one of `times`: by default the last."""
        return self._at(max(self.times) if time is None else time).get(metric, procedure)

    def to_frame(self) -> Any:
        return super().to_frame().assign(time=self.times)

    def to_dict(self) -> dict[str, Any]:
        whole = super().to_dict()
        return whole | {"rows": [row | {"time": t} for row, t in zip(whole["rows"], self.times, strict=True)]}

    def _at(self, time: int) -> Result:
        checks.choice("time", time, dict.fromkeys(self.times))
        rows = tuple(row for row, each in zip(self.rows, self.times, strict=True) if each == time)
        return Result(rows, f"After test {time}; to_frame() has every time. {self.note}", names=self.names)

    def __repr__(self) -> str:
        return repr(self._at(max(self.times)))


@jax.jit
def _first_swing(stream: Stream) -> jax.Array:
    wealths = jax.vmap(lambda p: stream.wealth(stream.step(stream.init(), p)[0]))(jnp.linspace(0, 1, 101))
    return jnp.nan_to_num(jnp.ptp(wealths))


def _payout(stream: Any) -> Any:
    """How far one result can move the wealth, which sizes the interval where few replicates differ."""
    if isinstance(stream, Batched):
        return stream.q
    return _first_swing(with_array_leaves(stream.undelayed() if isinstance(stream, Overlapping) else stream))


def curves(
    model: EvidenceModel,
    procedures: Procedures,
    replicates: float = 10_000,
    seed: int = 0,
    *,
    points: int = 50,
    progress: bool = True,
) -> Curves:
    """Simulates the mean wealth, the FDR and the power of stream procedures as the tests go on.

    The figures are taken at up to `points` evenly spaced times. The other arguments are as in `simulate`.
    """
    checks.instance(
        "The model", require_model(model), EvidenceModel, "one whose tests do not depend on the decisions"
    )
    count = checks.replicates(replicates)
    seed = checks.seed(seed)
    labels, listed = labelled_procedures(procedures, model.n)
    streams = [each if isinstance(each, Batched) else require_stream(each, model.n) for each in listed]
    points = min(checks.whole("points", points, "[1, 1000]"), model.n)
    times = np.arange(1, points + 1) * model.n // points
    rows = []
    with jax.enable_x64(True), progress_bar("Simulating", count * len(streams), progress) as report:
        for label, stream in zip(labels, streams, strict=True):
            plan = plan_simulation(model, [stream], Scoring(), count)
            plan = plan._replace(job=dataclasses.replace(plan.job, columns=_COLUMNS))
            kernel = summarise_batch_readings if isinstance(stream, Batched) else summarise_readings
            chunks = chunk_summaries(kernel, plan, seed, range(count), local_devices(), times)
            size, *parts = merged(chunks, report).moments
            payout = _payout(stream)
            for time, sums, products in zip(times, *parts, strict=True):
                moments = Moments(size, sums[None], np.nan_to_num(products))
                estimates = Estimates.of(moments, _COLUMNS, _METRICS, time, {"wealth": payout})
                rows += [Row(repr(model), label, each.name, *estimates.figure(each, 0)) for each in _METRICS]
    note = f"{count:,} replicates, seed {seed}; low and high are a 95% interval."
    row_times = tuple(np.tile(np.repeat(times, len(_METRICS)), len(streams)).tolist())
    return Curves(tuple(rows), note, row_times, names=tuple(map(repr, streams)))
