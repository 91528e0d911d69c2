"""`audit`: does a procedure keep the error rate that it claims?"""

import dataclasses
import math
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, shorten
from jaxfdr.core.metrics import usual_metrics
from jaxfdr.evaluation.progress import progress_bar
from jaxfdr.evaluation.simulation import Setup, Simulation
from jaxfdr.models.grouped import Groups
from jaxfdr.procedures.base import RATES, Procedure
from jaxfdr.search.climb import scan, search
from jaxfdr.search.dependence.arrangement import Arrangement
from jaxfdr.search.dependence.objective import RacedObjective
from jaxfdr.search.dependence.simplify import simplified
from jaxfdr.search.objective import CAREFUL, DECISIVE
from jaxfdr.search.outcome import Explained
from jaxfdr.search.problem import Problem
from jaxfdr.search.wording import counted, figure_words, in_python, metric_words, model_words

#: The chance that an audit accuses a procedure that keeps its claim, over all of its tests.
FALSE_ALARM = 0.001
_STARTS = 3
# A suspect gets up to three looks, each on four times as many simulated tests as the last.
_MOST_SUSPECTS, _LOOKS = 4, (1 << 27, 1 << 29, 1 << 31)
_FEWEST_REPLICATES = 1024
_CLEARLY = 6  # standard errors above the claim, at which a case of the scan needs no search
_REPRODUCE = " To get the same figure"
_SEARCHED = {
    "none": "independent tests",
    "equicorrelated": "equal correlations from 0 to 1",
    "factor": "one or two common factors, with loadings from -1 to 1",
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit(Explained):
    """The verdict on a claim. The first row is the error rate under `model`, on fresh draws.

    If the claim is `violated`, `model` is the simplest one found that shows it. Otherwise it is the one
    with the largest rate, and nothing is proved. `reproduce` is a line of Python that gives the same
    figure, and `command` one for the shell. `models_tried` counts all that were simulated.
    """

    violated: bool
    claim: float
    model: Groups
    procedure: Procedure
    reproduce: str
    command: str
    models_tried: int

    @property
    def value(self) -> float:
        """The audited error rate under `model`."""
        return self.rows[0].estimate

    def for_shell(self, command: str) -> "Audit":
        """The same verdict, with `command` as its way to reproduce the figure."""
        note = self.note.partition(_REPRODUCE)[0] + f"{_REPRODUCE}:\n  {command}"
        return dataclasses.replace(self, note=note, command=command)

    def to_dict(self) -> dict[str, Any]:
        names = ("violated", "claim", "reproduce", "command", "models_tried")
        return (
            super().to_dict() | {name: getattr(self, name) for name in names} | {"false_alarm": FALSE_ALARM}
        )


class _Look(NamedTuple):
    point: Arrangement
    simulation: Simulation
    convicts: bool


class _Trial:
    """Tests suspect models against the claim, on the draws of `seed`, which the search never sees."""

    def __init__(self, objective: RacedObjective, claim: float) -> None:
        self.objective, self.claim = objective, claim
        self.looks: list[_Look] = []

    def convicts(self, suspects: Iterator[Arrangement]) -> bool:
        for point in suspects:
            is_new = not any(all(map(np.array_equal, point, look.point)) for look in self.looks)
            if is_new and len(self.looks) < _MOST_SUSPECTS:
                self.looks.append(self._examined(point))
                if self.looks[-1].convicts:
                    return True
        return False

    def _examined(self, point: Arrangement) -> _Look:
        objective = self.objective
        setup = Setup.of(*objective.setting(point), objective.scoring, _LOOKS[0], objective.fresh_method)
        for tests in _LOOKS:
            replicates = max(objective.replicates(tests, setup.plan.tests), _FEWEST_REPLICATES)
            simulation = setup.run(replicates, objective.seed, lambda _: None)
            row = simulation.get(objective.metric.name)
            convicts = row.estimate - self._margin(simulation, point) > self.claim
            if convicts or row.estimate - row.stderr < self.claim * (1 + 1e-6):
                break
        return _Look(point, simulation, convicts)

    def _margin(self, simulation: Simulation, point: Arrangement) -> float:
        """Maurer and Pontil's empirical Bernstein bound. All looks share the chance of a false alarm."""
        metric = self.objective.metric
        log_odds = math.log(2 * _MOST_SUSPECTS * len(_LOOKS) / FALSE_ALARM)
        span = 1.0
        if metric.denominator:  # an unseen replicate could find every signal, and so lower the ratio
            signals = point.sizes[point.means != 0].sum()
            span = max(
                span, self.claim * signals / (metric.below + simulation.get("rejections").estimate + 1e-300)
            )
        stderr = simulation.get(metric.name).stderr
        return math.sqrt(2 * log_odds) * stderr + 7 * log_odds * span / (3 * (simulation.replicates - 1))

    def suspects(self, points: list[Arrangement]) -> Iterator[Arrangement]:
        """The first point, in its simplest form too, and the second if it may pass the claim."""
        yield simplified(self.objective, points[0], self.claim)
        yield points[0]
        for point in points[1:2]:
            if self.objective.figure(point, DECISIVE).value > self.claim * (1 + 1e-6):
                yield point


def audit(
    procedure: Any,
    n: float,
    *,
    fdr: float | None = None,
    fwer: float | None = None,
    mfdr: float | None = None,
    eta: float = 1.0,
    dependence: str = "none",
    seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Looks for a model of n normal tests under which `procedure` breaks its claim, such as `fdr=0.05`.

    `dependence` is "none" for independent tests, "equicorrelated" or "factor". `eta` is the constant in
    mfdr = E V / (eta + E R). A violation is confirmed on fresh draws, with a chance of a false alarm of at
    most 0.001. To find none is no proof.
    """
    claims = {
        name: rate for name, rate in {"fdr": fdr, "fwer": fwer, "mfdr": mfdr}.items() if rate is not None
    }
    if len(claims) != 1:
        raise InputError(
            f"Give the one claim to audit, as fdr, fwer or mfdr, such as fdr=0.05; {len(claims) or 'none'} "
            f"{'were' if claims else 'was'} given."
        )
    ((name, claim),) = claims.items()
    claim = checks.real(f"The claimed {name}", claim, RATES)
    metric = usual_metrics(checks.real("eta", eta, "[0, inf)"))[name]
    problem = Problem(procedure, n, "groups", objective=metric, dependence=dependence)
    with jax.enable_x64(True), progress_bar("Auditing", 1, progress) as report:
        objective = RacedObjective(problem, checks.seed(seed))
        trial = _Trial(objective, claim)
        (_, leader), *_ = scan(objective, lambda share: report(0.35 * share))
        figure = objective.figure(leader, CAREFUL)
        is_clear = figure.value - _CLEARLY * figure.stderr > 1.01 * claim
        if not (is_clear and trial.convicts(trial.suspects([leader]))):
            found = search(objective, _STARTS, None, lambda share: report(0.55 * share))
            trial.convicts(trial.suspects([each.point for each in found]))
        return _verdict(trial, problem)


def _verdict(trial: _Trial, problem: Problem) -> Audit:
    objective, name = trial.objective, problem.metric.name
    point, simulation, violated = max(
        trial.looks, key=lambda look: (look.convicts, np.nan_to_num(look.simulation.get(name).estimate))
    )
    model, rate, row = objective.space.member(point), metric_words(name), simulation.get(name)
    settings: dict[str, Any] = {"replicates": simulation.replicates, "seed": objective.seed}
    settings |= {"method": "counts"} if objective.fresh_method == "counts" else {}
    settings |= {"eta": objective.scoring.eta} if objective.scoring.eta != 1 else {}
    spelt = in_python(problem.procedure)
    keywords = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    reproduce = f"simulate({model!r}, {spelt or 'procedure'}, {keywords})"
    options = (f"--{key}={value}" for key, value in settings.items())
    command = shlex.join(["jaxfdr", "simulate", repr(model), repr(problem.procedure), *options])
    subject = f"{shorten(row.procedure)} on {counted(model.n, 'test')}"
    if violated:
        answer = f"Violation: {subject} does not keep the {rate} at {trial.claim:g}. "
        answer += f"The {rate} is {figure_words(row)} under this model:"
        note = (
            f"The verdict rests on fresh draws, and the chance of a false alarm is at most {FALSE_ALARM:g}."
        )
    else:
        answer = f"No violation found: no model tried was shown to push the {rate} of {subject} above "
        answer += f"{trial.claim:g}. The largest {rate} seen is {figure_words(row)}, under this model:"
        note = _searched(objective, problem)
    named = "" if spelt else " and with your rule as `procedure`"
    note += f"{_REPRODUCE}, after `from jaxfdr import *`{named}:\n  {reproduce}"
    caveat = "violates the claim" if violated else "largest rate seen, no proof of the claim"
    others = (simulation.get(each) for each in ("fdr", "fwer", "mfdr", "rejections") if each != name)
    verdict = violated, trial.claim, model, problem.procedure, reproduce, command, len(objective.tried)
    rows = row.qualified(caveat), *others
    return Audit(rows, note, *verdict, why=simulation.why, answer=f"{answer}\n{model_words(model)}")


def _searched(objective: RacedObjective, problem: Problem) -> str:
    order = "" if problem.orderless else ", in any order"
    note = (
        f"That is no proof. The audit simulated {len(objective.tried):,} models of normal tests: the known "
        f"hard cases, and a search over the sizes and means of a few groups{order}, "
        f"with {_SEARCHED[problem.dependence]}."
    )
    if problem.dependence == "none":
        note += ' To try correlated tests, give dependence="equicorrelated" or "factor".'
    if objective.refused:
        cause = next(iter(objective.refused.values()))
        note += f" The procedure refused to decide under {len(objective.refused):,} of them. {cause}"
    return note
