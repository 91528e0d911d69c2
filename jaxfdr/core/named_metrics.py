"""The metrics that can be added to the usual ones, and how users name them."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, unknown
from jaxfdr.core.functions import name_of, require_function
from jaxfdr.core.metrics import Metric, OfDecisions, Outcome, usual_metrics
from jaxfdr.core.probing import compiled_shapes

MOST_TESTS_SHOWN = 100
_CHANCE: dict[str, Any] = {"smallest": 0, "largest": 1}


def _missed_share(outcome: Outcome) -> Any:
    return (outcome.non_nulls - outcome.true_rejections) / (outcome.tests - outcome.rejections).clip(min=1)


_NAMED = (
    Metric("fnr", _missed_share, event=lambda mean: 1 / (1 + mean.tests - mean.rejections), **_CHANCE),
    Metric("any_power", lambda outcome: outcome.true_rejections > 0, is_benefit=True, **_CHANCE),
    Metric(
        "all_power", lambda outcome: outcome.true_rejections == outcome.non_nulls, is_benefit=True, **_CHANCE
    ),
    Metric("sign_errors", "sign_errors", smallest=0),
)


# These are classes, so that two equal metrics share their compiled code.
@dataclasses.dataclass(frozen=True)
class _Exceeds:
    field: str
    bound: float

    def __call__(self, outcome: Outcome) -> Any:
        return getattr(outcome, self.field) > self.bound


@dataclasses.dataclass(frozen=True)
class _OfOneTest:
    index: int
    is_rejected: bool
    is_non_null: bool

    def __call__(self, rejected: Any, is_null: Any) -> Any:
        return (rejected[self.index] | (not self.is_rejected)) & (
            ~is_null[self.index] | (not self.is_non_null)
        )


def _exceedance(bound: float) -> Metric:
    bound = checks.real("The bound of fdx", bound, "[0, 1)")
    # A proportion that equals the bound must not pass it by a rounding error.
    return Metric(f"fdx({bound:g})", _Exceeds("false_share", bound * (1 + 1e-14)), **_CHANCE)


def _k_fwer(k: float) -> Metric:
    k = checks.whole("The k of kfwer", k, "[1, 1e15]")
    return Metric(f"kfwer({k})", _Exceeds("false_rejections", k - 1), **_CHANCE)


def _each_power(n: int, in_order: bool) -> list[Metric]:
    """Where the non-nulls move from one replicate to the next, a test's power is given that it is one."""
    if n > MOST_TESTS_SHOWN:
        raise InputError(f"each_power makes a row for each test, so n can be at most {MOST_TESTS_SHOWN}.")

    def term(name: str, *which: Any) -> OfDecisions:
        return OfDecisions(name, _OfOneTest(*which), compiles=True)

    return [
        Metric(
            f"power[{k}]",
            term(f"found {k}", k, True, not in_order),
            None if in_order else term(f"non-null {k}", k, False, True),
            **_CHANCE,
        )
        for k in range(n)
    ]


def _of_decisions(name: str, function: Callable[..., Any], n: int) -> Metric:
    marks = jax.ShapeDtypeStruct((n,), bool)
    found = compiled_shapes(function, function, marks, marks)
    if found is not None and getattr(found, "shape", None) != ():
        raise InputError(f"The metric {name} must return one number.")
    return Metric(name, OfDecisions(f"metric {name}", function, compiles=found is not None))


def require_metric(metric: Any, n: int = 1) -> Metric:
    """A metric for n tests: a `Metric`, its name, or a function of (rejected, is_null)."""
    if isinstance(metric, Metric):
        return metric
    if not isinstance(metric, str):
        return _of_decisions(
            name_of(require_function("A metric that is no name or Metric", metric)), metric, n
        )
    named = usual_metrics() | {each.name: each for each in _NAMED}
    if call := re.fullmatch(r"(fdx|kfwer)\((\d+\.?\d*|\.\d+)\)", metric.replace(" ", "")):
        return (_exceedance if call[1] == "fdx" else _k_fwer)(float(call[2]))
    if metric not in named:
        raise unknown("metric", metric, [*named, "each_power", "fdx(0.1)", "kfwer(2)"])
    return named[metric]


def added_metrics(metrics: Any, n: int, in_order: bool) -> tuple[Metric, ...]:
    """The `metrics` argument of `simulate`: one metric, a list, or a dict from label to metric."""
    if isinstance(metrics, Mapping):
        labelled = [(str(label), require_metric(each, n)) for label, each in metrics.items()]
        return tuple(_renamed(metric, label) for label, metric in labelled)
    added: list[Metric] = []
    for each in metrics if isinstance(metrics, list | tuple) else [metrics]:
        if isinstance(each, str) and each in usual_metrics():
            continue
        added += (
            _each_power(n, in_order)
            if isinstance(each, str) and each == "each_power"
            else [require_metric(each, n)]
        )
    return tuple(dict.fromkeys(added))


def _renamed(metric: Metric, name: str) -> Metric:
    if metric.needs_loss or metric.name == "mfdr":
        raise InputError(f"{metric.name} is always reported, under its own name.")
    term = metric.numerator
    term = dataclasses.replace(term, name=f"metric {name}") if isinstance(term, OfDecisions) else term
    return dataclasses.replace(metric, name=name, numerator=term)
