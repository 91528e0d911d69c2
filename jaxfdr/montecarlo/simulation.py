"""`simulate`, and its result."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.metrics import Metric, Outcome, Scoring, is_null
from jaxfdr.models.base import Model, require_model
from jaxfdr.montecarlo.estimates import Estimates
from jaxfdr.montecarlo.moments import Moments
from jaxfdr.montecarlo.plan import METHODS, make_plan
from jaxfdr.montecarlo.runner import run_replicates
from jaxfdr.procedures.base import Procedure, procedure_list
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result, Row, procedure_index
from jaxfdr.runtime import current_device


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
        model, labels = self.rows[0].model, [row.procedure for row in self.rows[:: len(self._metrics)]]
        base = procedure_index(labels, baseline)
        rows = tuple(
            Row(model, f"{label} - {labels[base]}", name, *self._estimates.difference(metric, index, base))
            for index, label in enumerate(labels)
            if index != base
            for name, metric in self._metrics.items()
        )
        return Result(rows, f"Paired differences. {self.note}")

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
    progress: bool = True,
) -> Simulation:
    """Estimates every metric of each procedure under `model`. All procedures see the same draws.

    `method` is "tail", "dense" or "auto", which takes the tail path wherever it is valid.
    `eta` is the constant in mfdr = E V / (eta + E R).
    """
    model, procedures = require_model(model), procedure_list(procedures)
    count = checks.whole("replicates", replicates, "[2, 1e13]")
    seed = checks.whole("seed", seed, "[0, 1e38]")
    scoring, device = Scoring(eta), current_device()
    with jax.enable_x64(True):
        plan = make_plan(model, procedures, scoring, checks.choice("method", method, METHODS), count, device)
        with progress_bar("Simulating", count, progress) as report:
            moments = run_replicates(plan, seed, count, device, report)
        estimates = _estimates(moments, plan.order, model, procedures, scoring)
    metrics, model_label = scoring.metrics(model.sigma), repr(model)
    rows = tuple(
        Row(model_label, label, name, *estimates.figure(metric, index))
        for index, label in enumerate(map(repr, procedures))
        for name, metric in metrics.items()
    )
    note = f"{count:,} replicates, seed {seed}, {plan.method} path; low and high are a 95% interval."
    return Simulation(rows, note, count, seed, plan.method, estimates, metrics)


def _estimates(
    moments: Moments, order: list[int], model: Model, procedures: Sequence[Procedure], scoring: Scoring
) -> Estimates:
    if not np.isfinite(moments.products).all():
        raise InputError("The model or a procedure gave NaN or infinite values, so there is no estimate.")
    count, fields = int(moments.size), Outcome._fields
    index = np.arange(len(moments.sums)).reshape(-1, len(fields))[np.argsort(order)]
    means = moments.sums[index] / count
    covariance = moments.products[np.ix_(index.ravel(), index.ravel())] / (count * (count - 1.0))
    exact: tuple[str, ...] = ()
    if fixed := model.fixed_values():
        (values, repeats), exact = fixed, ("oracle_loss", "non_nulls")
        means[:, fields.index("oracle_loss")] = repeats @ np.asarray(
            scoring.oracle_loss_of(values / model.sigma)
        )
        means[:, fields.index("non_nulls")] = [repeats[~is_null(values, p.sides)].sum() for p in procedures]
    return Estimates(count, means, covariance, exact, typical_loss=2 * math.log(model.n * count))
