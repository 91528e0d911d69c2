"""`simulate`, and its result."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.metrics import Metric, Outcome, Scoring
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.vetting import vet_model
from jaxfdr.montecarlo.controls import FEWEST_REPLICATES, choose_controls, control_means, regress_out
from jaxfdr.montecarlo.estimates import Estimates, divergence_sizes, quantile_figure
from jaxfdr.montecarlo.kernel import summarise_chunk
from jaxfdr.montecarlo.known import Known, known_outcomes, largest_slip
from jaxfdr.montecarlo.moments import Moments, Summary
from jaxfdr.montecarlo.plan import METHODS, Plan, make_plan
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.procedures.base import Procedure, procedure_list
from jaxfdr.procedures.vetting import vet_procedure
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, procedure_index
from jaxfdr.runtime import current_device, local_devices


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """Simulated figures. `method` is the path that ran: "tail" or "dense"."""

    replicates: int
    seed: int
    method: str
    _estimates: Estimates
    _metrics: dict[str, Metric]

    def differences(self, baseline: Any = 0) -> Result:
        """Each other procedure minus `baseline`, with standard errors from pairing the replicates."""
        model = self.rows[0].model
        labels = [row.procedure for row in self.rows if row.metric == "risk"]
        base = procedure_index(labels, baseline)
        rows = tuple(
            Row(model, f"{label} - {labels[base]}", name, *self._estimates.difference(metric, index, base))
            for index, label in enumerate(labels)
            if index != base
            for name, metric in self._metrics.items()
        )
        return Result(rows, f"Paired differences. {self.note}")

    def risk_ratio(self, procedure: Any, baseline: Any) -> Row:
        """The inflation of `procedure` with `baseline` in the oracle's place."""
        rows = [row for row in self.rows if row.metric == "inflation"]
        labels = [row.procedure for row in rows]
        above, below = (procedure_index(labels, each) for each in (procedure, baseline))
        return Row(*rows[above][:3], *self._estimates.loss_ratio(above, below))

    def to_dict(self) -> dict[str, Any]:
        settings = {"replicates": self.replicates, "seed": self.seed, "method": self.method}
        return super().to_dict() | settings | {"differences": self.differences().to_dict()["rows"]}


def simulate(
    model: Model,
    procedures: Procedure | Sequence[Procedure],
    replicates: float = 100_000,
    seed: int = 0,
    *,
    method: str = "auto",
    eta: float = 1.0,
    loss: float = 2.0,
    oracle: str = "ideal",
    quantiles: Sequence[float] = (),
    controls: bool = True,
    progress: bool = True,
) -> Simulation:
    """Estimates every metric of each procedure under `model`. All procedures see the same draws.

    `method` is "tail", "dense" or "auto", which takes the tail path wherever it is valid and n > 64.
    `eta` is the constant in mfdr = E V / (eta + E R), and `loss` the exponent r in |error|^r.
    `oracle` is "ideal", "count" or "threshold". `quantiles` are those of the false discovery proportion.
    `controls=False` makes the risk a plain average, without control variates.
    """
    count = checks.replicates(replicates)
    seed = checks.seed(seed)
    with jax.enable_x64(True):
        setup = Setup.of(model, procedures, Scoring(eta, loss, oracle), method, quantiles, count, controls)
        with progress_bar("Simulating", count, progress) as report:
            return setup.run(count, seed, report)


@dataclasses.dataclass(frozen=True)
class Setup:
    """A checked simulation that is ready to run."""

    model: Model
    procedures: list[Procedure]
    scoring: Scoring
    quantiles: np.ndarray
    plan: Plan
    known: Known

    @staticmethod
    def of(
        model: Any,
        procedures: Any,
        scoring: Scoring,
        method: str,
        quantiles: Any,
        replicates: int,
        controls: bool = True,
    ) -> "Setup":
        model = require_model(model)
        procedures = procedure_list(procedures)
        vet_model(model)
        for procedure in procedures:
            vet_procedure(procedure, model.n)
        quantiles = checks.vector("quantiles", np.atleast_1d(quantiles), "(0, 1)", empty=True)
        method = checks.choice("method", method, METHODS)
        plan = make_plan(model, procedures, scoring, method, replicates, current_device())
        chosen = choose_controls(model, procedures, scoring) if checks.flag("controls", controls) else None
        job = dataclasses.replace(plan.job, keeps_histogram=len(quantiles) > 0, controls=chosen)
        known = known_outcomes(model, procedures, scoring, controls=chosen is not None)
        return Setup(model, procedures, scoring, quantiles, plan._replace(job=job), known)

    def summaries(self, seed: int, replicates: range, devices: Sequence[Any]) -> Iterator[Summary]:
        return chunk_summaries(summarise_chunk, self.plan, seed, replicates, devices)

    def run(self, replicates: int, seed: int, report: Callable[[float], None]) -> Simulation:
        return self.result(merged(self.summaries(seed, range(replicates), local_devices()), report), seed)

    def result(self, summary: Summary, seed: int) -> Simulation:
        estimates = self._estimates(summary.moments)
        metrics = self.scoring.metrics(self.model.sigma)
        model = repr(self.model)
        rows = []
        for index, label in enumerate(map(repr, self.procedures)):
            rows += [
                Row(model, label, name, *estimates.figure(each, index)) for name, each in metrics.items()
            ]
            for probability in self.quantiles:
                assert summary.histogram is not None
                figure = quantile_figure(summary.histogram, self.plan.order.index(index), probability)
                rows.append(Row(model, label, f"fdp_q{100 * probability:g}", *figure))
        count = estimates.replicates
        method = self.plan.method
        note = f"{count:,} replicates, seed {seed}, {method} path; low and high are a 95% interval."
        return Simulation(tuple(rows), note, count, seed, method, estimates, metrics)

    def _estimates(self, moments: Moments) -> Estimates:
        if not np.isfinite(moments.products).all():
            raise InputError("The model or a procedure gave NaN or infinite values, so there is no estimate.")
        count = int(moments.size)
        fields = Outcome._fields
        # The kernel runs procedures family by family; this puts them back in the caller's order.
        index = np.arange(len(moments.sums)).reshape(-1, len(fields))[np.argsort(self.plan.order)]
        means = moments.sums[index] / count
        covariance = moments.products[np.ix_(index.ravel(), index.ravel())] / (count * (count - 1.0))
        events = np.ones(index.shape)
        events[:, fields.index("loss")] = (
            largest_slip(self.model, self.procedures, count) ** self.scoring.exponent
        )
        events[:, fields.index("false_share")] = 1 / (1 + means[:, fields.index("rejections")])
        divergences = divergence_sizes(means, count * covariance.diagonal().reshape(index.shape), events)
        known = self.known.always
        controls = self.plan.job.controls
        if controls is not None and count >= FEWEST_REPLICATES:
            means, covariance = regress_out(means, covariance, control_means(controls, self.model))
            known = known | self.known.with_controls
        simulated = np.ones(index.shape)
        for name, values in known.items():
            means[:, fields.index(name)] = values
            simulated[:, fields.index(name)] = 0
        has_variance = self.model.noise.finite_moments > 2 * self.scoring.exponent
        covariance = covariance * np.outer(simulated, simulated)
        return Estimates(
            count, means, covariance, events * simulated, divergences * simulated, Outcome, has_variance
        )
