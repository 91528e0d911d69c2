"""The tasks that a study can name, and how each is checked before any work starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.results import Result
from jaxfdr.core.text import signature_of
from jaxfdr.evaluation.exact import checked_arguments, exact
from jaxfdr.evaluation.simulation import Setup, scoring_for, simulate
from jaxfdr.search.bounds import bounded_adversary
from jaxfdr.search.feasible import AXES, feasible_set
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.outcome import reported_with
from jaxfdr.search.parameters import Parameters
from jaxfdr.search.problem import Problem
from jaxfdr.search.solving.curve import replicate_cost
from jaxfdr.search.solving.solve import question_of, solve
from jaxfdr.search.solving.target import KEYWORDS
from jaxfdr.search.tuning import tune, tuning_problem
from jaxfdr.search.worst import worst_case

_SET_BY_THE_RUN = {"replicates", "progress"}
_SET_ELSEWHERE = {"model", "procedure", "procedures", "seed", "optimizer", *_SET_BY_THE_RUN}
# A cell's layout must not depend on its replicates, which can be topped up.
_LAYOUT_REPLICATES = 1 << 20

Arguments = dict[str, Any]


class Checked(NamedTuple):
    """A rough cost in simulated tests, for forecasts. A simulation's is that of one replicate.

    `metrics` names the rows, where they are not the usual ones.
    """

    cost: float
    setup: Setup | None = None
    metrics: tuple[str, ...] = ()


class Task(NamedTuple):
    """`check` takes the function's arguments, defaults included. `keywords` are those of its `**target`."""

    function: Callable[..., Result]
    check: Callable[[Arguments], Checked]
    keywords: tuple[str, ...] = ()

    @property
    def parameters(self) -> list[str]:
        return [
            *(name for name in signature_of(self.function).parameters if name != "target"),
            *self.keywords,
        ]

    @property
    def compares(self) -> bool:
        """Whether one call takes all the procedures."""
        return "procedures" in self.parameters

    @property
    def takes_model(self) -> bool:
        return "model" in self.parameters

    @property
    def options(self) -> list[str]:
        return [name for name in self.parameters if name not in _SET_ELSEWHERE]

    def with_defaults(self, arguments: Arguments) -> Arguments:
        for name in ("n", "vary"):
            if name in self.parameters and name not in arguments:
                raise InputError(f"This task needs {name} under [options].")
        bound = signature_of(self.function).bind(**arguments)
        bound.apply_defaults()
        bound.arguments.update(bound.arguments.pop("target", {}))
        return {name: value for name, value in bound.arguments.items() if name not in _SET_BY_THE_RUN}


def simulation_setup(arguments: Arguments) -> Setup:
    scoring = scoring_for(*(arguments[name] for name in ("model", "eta", "loss", "oracle", "metrics")))
    choices = (arguments[name] for name in ("method", "quantiles", "controls"))
    return Setup.of(arguments["model"], arguments["procedures"], scoring, _LAYOUT_REPLICATES, *choices)


def _check_simulation(arguments: Arguments) -> Checked:
    setup = simulation_setup(arguments)
    return Checked(setup.plan.tests, setup, tuple(setup.scoring.metrics(1, setup.model.has_loss)))


def _check_exact(arguments: Arguments) -> Checked:
    model, procedures, *_ = checked_arguments(**arguments)
    return Checked(len(procedures) * 1e5 * min(model.n, 1000))


def _check_feasible(arguments: Arguments) -> Checked:
    checks.tolerance(arguments["tolerance"])
    adversary = Adversary(*(arguments[name] for name in ("procedure", "n", "versus", "measure", "signs")))
    with jax.enable_x64(True):
        adversary.require_bounded("The feasible set", *AXES)
    return Checked(adversary.n * (5e7 if adversary.two_rules else 1e6))


def _check_search(arguments: Arguments) -> Checked:
    checks.whole("starts", arguments["starts"], "[1, 24]")
    names = arguments.keys() & signature_of(Problem).parameters
    return _checked_problem(Problem(**{name: arguments[name] for name in names}), arguments["seed"])


def _checked_problem(problem: Problem, seed: int) -> Checked:
    with jax.enable_x64(True):
        if problem.over == "adaptive":
            bounded_adversary(problem)
        else:
            objective_of(problem, seed)
    names = *reported_with(problem.metric), *["versus_risk"] * problem.metric.needs_loss
    return Checked(7e9 if problem.orderless else 7e6 * max(problem.n, 1000), metrics=names)


def _check_tuning(arguments: Arguments) -> Checked:
    problem, promises = tuning_problem(**arguments)
    Parameters(arguments["procedure"], arguments["parameters"])
    cost, _, names = _checked_problem(problem, arguments["seed"])
    names = (names[0], *(each.problem.metric.name for each in promises)) if promises else names
    return Checked(2 * (1 + len(promises)) * cost, metrics=names)


def _check_solving(arguments: Arguments) -> Checked:
    question = question_of(**arguments)
    start = arguments["model"], arguments["procedure"]
    cost = 1e9 if question.is_exact(*start) else 1e5 * replicate_cost(question.setup(*start))
    return Checked(cost, metrics=(question.field.name, question.target.name))


TASKS = {
    "simulate": Task(simulate, _check_simulation),
    "exact": Task(exact, _check_exact),
    "worst_case": Task(worst_case, _check_search),
    "feasible_set": Task(feasible_set, _check_feasible),
    "tune": Task(tune, _check_tuning),
    "solve": Task(solve, _check_solving, KEYWORDS),
}
