"""The tasks that a study can name, and how each is checked before any work starts."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxfdr import checks
from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.evaluation import exact, require_exact_form
from jaxfdr.analytic.feasible import feasible_set
from jaxfdr.errors import InputError
from jaxfdr.metrics import Scoring
from jaxfdr.models.base import require_model
from jaxfdr.montecarlo.simulation import Setup, simulate
from jaxfdr.procedures.base import procedure_list
from jaxfdr.results import Result
from jaxfdr.search.problem import Problem
from jaxfdr.search.tuning import Knobs, default_over, tune
from jaxfdr.search.worst import worst_case

_SET_ELSEWHERE = {"model", "procedure", "procedures", "replicates", "seed", "progress", "optimizer"}


class Task(NamedTuple):
    """`check` takes the function's arguments by name, defaults included. It returns a cost in tests."""

    function: Callable[..., Result]
    check: Callable[..., float]

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    @property
    def options(self) -> list[str]:
        return [name for name in self.parameters if name not in _SET_ELSEWHERE]

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if "n" in self.parameters and "n" not in arguments:
            raise InputError("This task needs n under [options].")
        bound = inspect.signature(self.function).bind(**arguments)
        bound.apply_defaults()
        return {
            name: value for name, value in bound.arguments.items() if name not in ("progress", "replicates")
        }


def simulation_setup(
    model: Any,
    procedures: Any,
    method: str,
    eta: float,
    loss: float,
    oracle: str,
    quantiles: Any,
    controls: bool,
    **_: Any,
) -> Setup:
    """A study's simulation. Its layout must not depend on the replicates, which can be topped up."""
    return Setup.of(model, procedures, Scoring(eta, loss, oracle), method, quantiles, 1 << 20, controls)


def _check_exact(model: Any, procedures: Any, tolerance: Any, eta: Any, oracle: Any) -> float:
    checks.tolerance(tolerance)
    Scoring(eta, oracle=checks.choice("oracle", oracle, ("ideal", "count")))
    for procedure in procedure_list(procedures):
        require_exact_form(require_model(model), procedure)
    return len(procedures) * 1e5 * min(model.n, 1000)


def _check_feasible(procedure: Any, n: Any, versus: Any, measure: Any, tolerance: Any) -> float:
    checks.tolerance(tolerance)
    adversary = Adversary(procedure, n, versus, measure)
    return adversary.n * (5e7 if adversary.two_rules else 1e6)


def _check_search(
    procedure: Any, n: Any, over: Any, within: Any, objective: Any, versus: Any, noise: Any, **rest: Any
) -> float:
    if "parameters" in rest:
        Knobs(procedure, rest["parameters"])
        over = over or default_over(procedure, within, noise)
    checks.whole("starts", rest.get("starts", 1), "[1, 24]")
    problem = Problem.checked(
        procedure, n, over, within, objective, versus, noise, rest.get("engine", "auto")
    )
    if over == "adaptive":
        Adversary(procedure, n, versus)
    return (2 if "parameters" in rest else 1) * (7e9 if problem.orderless else 7e6 * max(problem.n, 1000))


TASKS = {
    "simulate": Task(simulate, lambda **arguments: simulation_setup(**arguments).plan.tests),
    "exact": Task(exact, _check_exact),
    "worst_case": Task(worst_case, _check_search),
    "feasible_set": Task(feasible_set, _check_feasible),
    "tune": Task(tune, _check_search),
}
