"""`simulate`, and its result."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric, Scoring, Term
from jaxfdr.core.named_metrics import added_metrics
from jaxfdr.core.results import Result, Row
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.evaluation.sweep import ModelList, Models, Sweep, is_sweep
from jaxfdr.models.evidence import BaseModel
from jaxfdr.models.vetting import require_model
from jaxfdr.montecarlo.controls import FEWEST_REPLICATES, regress_out
from jaxfdr.montecarlo.estimates import Estimates, quantile_figure
from jaxfdr.montecarlo.expectations import known_means, largest_slip
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.plan import Plan
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.montecarlo.strata import stratified_means
from jaxfdr.numerics.runtime import local_devices
from jaxfdr.planner import plan_simulation
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.vetting import Procedures, labelled_procedures


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """Simulated figures. `method` is the path that drew them, and `why` says what would be faster."""

    replicates: int
    seed: int
    method: str
    _estimates: Estimates
    _metrics: dict[str, Metric]

    @property
    def _labels(self) -> list[str]:
        return [row.procedure for row in self.rows if row.metric == "fdr"]

    def differences(self, baseline: Any = 0) -> Result:
        """Each other procedure minus `baseline`, with standard errors from pairing the replicates."""
        model, labels = self.rows[0].model, self._labels
        base = self._index(labels, baseline)
        rows = tuple(
            Row(model, f"{label} - {labels[base]}", name, *self._estimates.difference(metric, index, base))
            for index, label in enumerate(labels)
            if index != base
            for name, metric in self._metrics.items()
        )
        return Result(rows, f"Paired differences. {self.note}")

    def risk_ratio(self, procedure: Any, baseline: Any) -> Row:
        """The inflation of `procedure` with `baseline` in the oracle's place."""
        above, below = (self._index(self._labels, each) for each in (procedure, baseline))
        return Row(*self.get("inflation", above)[:3], *self._estimates.loss_ratio(above, below))

    def to_dict(self) -> dict[str, Any]:
        settings = {"replicates": self.replicates, "seed": self.seed, "method": self.method}
        return super().to_dict() | settings | {"differences": self.differences().to_dict()["rows"]}


@overload
def simulate(
    model: BaseModel, procedures: Procedures, replicates: float = ..., seed: int = ..., **options: Any
) -> Simulation: ...
@overload
def simulate(
    model: Models, procedures: Procedures, replicates: float = ..., seed: int = ..., **options: Any
) -> Sweep: ...
def simulate(  # type: ignore[misc]
    model: BaseModel | Models,
    procedures: Procedures,
    replicates: float = 100_000,
    seed: int = 0,
    *,
    method: str = "auto",
    eta: float = 1.0,
    loss: float = 2.0,
    oracle: str = "ideal",
    metrics: Any = (),
    quantiles: Sequence[float] = (),
    controls: bool = True,
    progress: bool = True,
) -> Simulation | Sweep:
    """Estimates every metric of each procedure under `model`. All procedures see the same draws.

    A list of models, or a dict from label to model, gives a `Sweep`, in which each runs from the same seed.
    `procedures` is one, a list, or a dict from label to procedure. A function of the p-values will do.
    `method` is "counts", "tail", "dense" or "auto", which takes the fastest path that is valid.
    `eta` is the constant in mfdr = E V / (eta + E R), and `loss` the exponent r in |error|^r.
    `oracle` is "ideal", "count" or "threshold". `metrics` adds rows to the usual ones, and `quantiles`
    are those of the false discovery proportion. `controls=False` makes each figure a plain average.
    """
    count = checks.replicates(replicates)
    seed = checks.seed(seed)

    def set_up(model: Any, procedures: Any) -> Setup:
        scoring = scoring_for(model, eta, loss, oracle, metrics)
        return Setup.of(model, procedures, scoring, count, method, quantiles, controls)

    with jax.enable_x64(True):
        listed = ModelList.of(model) if is_sweep(model) else None
        setups = listed.checked(set_up, procedures) if listed else [set_up(model, procedures)]
        with progress_bar("Simulating", count * len(setups), progress) as report:
            results = [setup.run(count, seed, report) for setup in setups]
    return (
        listed.sweep(results, f"{count:,} replicates of each model, seed {seed}.") if listed else results[0]
    )


def scoring_for(model: Any, eta: Any, loss: Any, oracle: Any, metrics: Any) -> Scoring:
    """These arguments of `simulate`, checked."""
    return Scoring(eta, loss, oracle, added_metrics(metrics, require_model(model).n, model.is_shared()))


@dataclasses.dataclass(frozen=True)
class Setup:
    """A checked simulation that is ready to run. `known` holds the means that it need not estimate."""

    model: BaseModel
    labels: list[str]
    procedures: list[Procedure]
    scoring: Scoring
    quantiles: np.ndarray
    plan: Plan
    known: dict[Term, Any]

    @staticmethod
    def of(
        model: Any,
        procedures: Any,
        scoring: Scoring,
        replicates: int,
        method: str = "auto",
        quantiles: Any = (),
        controls: bool = True,
    ) -> "Setup":
        model = require_model(model)
        labels, procedures = labelled_procedures(procedures, model.n)
        quantiles = checks.vector("quantiles", np.atleast_1d(quantiles), "(0, 1)", empty=True)
        plan = plan_simulation(
            model, procedures, scoring, replicates, method, checks.flag("controls", controls)
        )
        if len(quantiles):  # they need replicates of equal weight
            plan = plan._replace(
                job=dataclasses.replace(plan.job, keeps_histogram=True, stratified_factors=0)
            )
        known = known_means(model, procedures, scoring, controlled=False)
        return Setup(model, labels, procedures, scoring, quantiles, plan, known)

    def summaries(self, seed: int, replicates: range, devices: Sequence[Any]) -> Iterator[Summary]:
        return chunk_summaries(self.plan.kernel, self.plan, seed, replicates, devices)

    def run(self, replicates: int, seed: int, report: Callable[[float], None]) -> Simulation:
        return self.result(merged(self.summaries(seed, range(replicates), local_devices()), report), seed)

    def result(self, summary: Summary, seed: int) -> Simulation:
        metrics = self.scoring.metrics(self.model.sigma, self.model.has_loss)
        estimates = self._estimates(summary, list(metrics.values()))
        model = repr(self.model)
        rows = []
        for index, label in enumerate(self.labels):
            rows += [
                Row(model, label, name, *estimates.figure(each, index)) for name, each in metrics.items()
            ]
            for probability in self.quantiles:
                assert summary.histogram is not None
                figure = quantile_figure(summary.histogram, self.plan.order.index(index), probability)
                rows.append(Row(model, label, f"fdp_q{100 * probability:g}", *figure))
        count, method = estimates.replicates, self.plan.method
        note = f"{count:,} replicates, seed {seed}, {method} path; low and high are a 95% interval."
        names = tuple(map(repr, self.procedures))
        return Simulation(
            tuple(rows), note, count, seed, method, estimates, metrics, why=self.plan.why, names=names
        )

    def _estimates(self, summary: Summary, metrics: list[Metric]) -> Estimates:
        moments = summary.moments
        if not np.isfinite(moments.products).all():
            raise InputError("The model, a procedure or a metric gave NaN or infinite values.")
        job, count = self.plan.job, int(moments.size)
        # The kernel runs procedures family by family; this puts them back in the caller's order.
        index = np.arange(len(moments.sums)).reshape(-1, len(job.columns))[np.argsort(self.plan.order)]
        slips = largest_slip(self.model, self.procedures, count) ** self.scoring.exponent
        estimates = Estimates.of(moments.at(index), job.columns, metrics, self.model.n, {"loss": slips})
        known = self.known
        if summary.series is not None:
            means, covariance, df = stratified_means(summary.series[:, np.append(index, -1)])
            estimates = estimates._replace(means=means.reshape(index.shape), covariance=covariance, df=df)
        if job.controls.columns and count >= FEWEST_REPLICATES:
            targets = {name: mean for name, mean in job.controls.means().items() if name in job.columns}
            means, covariance = regress_out(estimates.means, estimates.covariance, job.columns, targets)
            estimates = estimates._replace(means=means, covariance=covariance)
            known = known or known_means(self.model, self.procedures, self.scoring, controlled=True)
        has_variance = self.model.noise_law.moments > 2 * self.scoring.exponent
        return estimates.knowing(known)._replace(loss_has_variance=has_variance)
