"""`simulate`, and its result."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.metrics import Metric, Outcome, Scoring, is_null, threshold_oracle
from jaxfdr.models.base import Model, require_model
from jaxfdr.models.noise import StudentT
from jaxfdr.montecarlo.controls import FEWEST_REPLICATES, choose_controls, control_means, regress_out
from jaxfdr.montecarlo.estimates import Estimates, quantile_figure
from jaxfdr.montecarlo.kernel import summarise_chunk
from jaxfdr.montecarlo.moments import Moments, Summary
from jaxfdr.montecarlo.plan import METHODS, Plan, make_plan
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.procedures.base import Procedure, procedure_list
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
        model, labels = self.rows[0].model, [row.procedure for row in self.rows if row.metric == "risk"]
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
        above, below = (
            procedure_index([row.procedure for row in rows], each) for each in (procedure, baseline)
        )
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

    `method` is "tail", "dense" or "auto", which takes the tail path wherever it is valid.
    `eta` is the constant in mfdr = E V / (eta + E R), and `loss` the exponent r in |error|^r.
    `oracle` is "ideal", "count" or "threshold". `quantiles` are those of the false discovery proportion.
    `controls=False` makes the risk a plain average, without control variates.
    """
    count, seed = checks.replicates(replicates), checks.seed(seed)
    with jax.enable_x64(True):
        setup = Setup.of(model, procedures, Scoring(eta, loss, oracle), method, quantiles, count, controls)
        with progress_bar("Simulating", count, progress) as report:
            return setup.run(count, seed, report)


@dataclasses.dataclass(frozen=True)
class Setup:
    """A checked simulation that is ready to run. `known` holds the outcomes that need no simulating."""

    model: Model
    procedures: list[Procedure]
    scoring: Scoring
    quantiles: np.ndarray
    plan: Plan
    known: dict[str, Any]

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
        model, procedures = require_model(model), procedure_list(procedures)
        quantiles = checks.vector("quantiles", np.atleast_1d(quantiles), "(0, 1)", empty=True)
        method = checks.choice("method", method, METHODS)
        plan = make_plan(model, procedures, scoring, method, replicates, current_device())
        chosen = choose_controls(model, procedures, scoring) if checks.flag("controls", controls) else None
        plan = plan._replace(
            job=dataclasses.replace(plan.job, keeps_histogram=len(quantiles) > 0, controls=chosen)
        )
        return Setup(model, procedures, scoring, quantiles, plan, known_outcomes(model, procedures, scoring))

    def summaries(self, seed: int, replicates: range, devices: Sequence[Any]) -> Iterator[Summary]:
        return chunk_summaries(summarise_chunk, self.plan, seed, replicates, devices)

    def run(self, replicates: int, seed: int, report: Callable[[float], None]) -> Simulation:
        return self.result(merged(self.summaries(seed, range(replicates), local_devices()), report), seed)

    def result(self, summary: Summary, seed: int) -> Simulation:
        estimates, metrics = self._estimates(summary.moments), self.scoring.metrics(self.model.sigma)
        model, rows = repr(self.model), []
        for index, label in enumerate(map(repr, self.procedures)):
            rows += [
                Row(model, label, name, *estimates.figure(each, index)) for name, each in metrics.items()
            ]
            for probability in self.quantiles:
                assert summary.histogram is not None
                figure = quantile_figure(summary.histogram, self.plan.order.index(index), probability)
                rows.append(Row(model, label, f"fdp_q{100 * probability:g}", *figure))
        count, method = estimates.replicates, self.plan.method
        note = f"{count:,} replicates, seed {seed}, {method} path; low and high are a 95% interval."
        return Simulation(tuple(rows), note, count, seed, method, estimates, metrics)

    def _estimates(self, moments: Moments) -> Estimates:
        if not np.isfinite(moments.products).all():
            raise InputError("The model or a procedure gave NaN or infinite values, so there is no estimate.")
        count, fields = int(moments.size), Outcome._fields
        index = np.arange(len(moments.sums)).reshape(-1, len(fields))[np.argsort(self.plan.order)]
        means, known = moments.sums[index] / count, self.known
        covariance = moments.products[np.ix_(index.ravel(), index.ravel())] / (count * (count - 1.0))
        if self.plan.job.controls is not None and count >= FEWEST_REPLICATES:
            means, covariance = regress_out(
                means, covariance, control_means(self.plan.job.controls, self.model)
            )
            # A simulated oracle would now be the larger part of the inflation's error.
            known = {"oracle_loss": _oracle_loss(self.model, self.scoring)} | known
        simulated = np.ones(index.shape)
        for name, values in known.items():
            means[:, fields.index(name)], simulated[:, fields.index(name)] = values, 0
        noise = self.model.noise
        has_variance = not isinstance(noise, StudentT) or noise.df > 2 * self.scoring.exponent
        typical_loss = (2 * math.log(self.model.n * count)) ** (self.scoring.exponent / 2)
        return Estimates(
            count,
            means,
            covariance * np.outer(simulated, simulated),
            tuple(known),
            typical_loss,
            Outcome,
            has_variance,
        )


def _oracle_loss(model: Model, scoring: Scoring) -> float:
    means, counts = model.marginal() or (np.zeros(1), np.zeros(1))
    with jax.enable_x64(True):
        return float(counts @ np.asarray(scoring.oracle_loss_of(means / model.sigma)))


def known_outcomes(model: Model, procedures: Sequence[Procedure], scoring: Scoring) -> dict[str, Any]:
    """The expected outcomes that follow from the model alone, where the kernel does not count them."""
    marginal = model.marginal() if model.fixed or scoring.oracle == "threshold" else None
    known: dict[str, Any] = {}
    if scoring.oracle == "threshold" and (marginal is None or isinstance(model.noise, StudentT)):
        raise InputError("The threshold oracle needs normal noise and a model with a known marginal.")
    if marginal is not None:
        means, counts = marginal[0] / model.sigma, marginal[1]
        if model.fixed:
            known["oracle_loss"] = _oracle_loss(model, scoring)
            known["non_nulls"] = [counts[~is_null(means, each.sides)].sum() for each in procedures]
        if scoring.oracle == "threshold":
            known["oracle_loss"] = threshold_oracle(means, counts, scoring.exponent)
    return known
