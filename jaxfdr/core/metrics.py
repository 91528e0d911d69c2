"""What is counted in a replicate, and how each metric follows from that.

Engines, searches and plots take every definition from here.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Spec, checked

ORACLES = ("ideal", "count", "threshold")


class Outcome(NamedTuple):
    """One procedure's totals in a replicate, as floats. Losses are in units of the model's sigma."""

    tests: Any
    non_nulls: Any
    rejections: Any
    false_rejections: Any
    loss: Any
    oracle_loss: Any
    sign_errors: Any

    @property
    def true_rejections(self) -> Any:
        """The number of non-nulls that are rejected."""
        return self.rejections - self.false_rejections

    @property
    def false_share(self) -> Any:
        """The false discovery proportion."""
        return self.false_rejections / self.rejections.clip(min=1)

    @property
    def any_false(self) -> Any:
        return self.false_rejections.clip(max=1)

    def value_of(self, term: Any) -> Any:
        """A term in each replicate. A function sees one replicate at a time."""
        if isinstance(term, str):
            return getattr(self, term)
        return jnp.vectorize(lambda *fields: term(Outcome(*fields)))(*self)


@dataclasses.dataclass(frozen=True)
class OfDecisions:
    """A function of one replicate's (rejected, is_null), and whether JAX can compile it."""

    name: str
    function: Callable[[Any, Any], Any]
    compiles: bool


#: A number for each replicate: the name of an attribute of `Outcome`, or a function of that or the decisions.
Term = str | Callable[[Outcome], Any] | OfDecisions


@functools.lru_cache(maxsize=1024)
def fields_read(term: Term) -> frozenset[str]:
    """The attributes of `Outcome` that a term names or reads."""
    if not callable(term):  # a property of `Outcome` reads only counts
        return frozenset([term] if isinstance(term, str) else [])
    jaxpr = jax.make_jaxpr(term)(Outcome._make(np.zeros(len(Outcome._fields)))).jaxpr
    used = {id(atom) for each in jaxpr.eqns for atom in each.invars} | set(map(id, jaxpr.outvars))
    return frozenset(
        name for name, atom in zip(Outcome._fields, jaxpr.invars, strict=True) if id(atom) in used
    )


@dataclasses.dataclass(frozen=True)
class Metric:
    """The mean of `numerator` over the replicates.

    With a `denominator` it is a ratio of means: (above + E numerator) / (below + E denominator).
    Its intervals keep between `smallest` and `largest`. `event` takes the mean outcome, and says how
    much one decision changes the numerator, so that intervals can allow for events that were not seen.
    `is_benefit` marks a metric such as power, whose worst case is its least value.
    """

    name: str
    numerator: Term
    denominator: Term | None = None
    _: dataclasses.KW_ONLY
    above: float = 0.0
    below: float = 0.0
    smallest: float = -math.inf
    largest: float = math.inf
    event: Callable[[Outcome], Any] | None = None
    is_benefit: bool = False
    scale: Any = dataclasses.field(default=1.0, repr=False)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.numerator,) if self.denominator is None else (self.numerator, self.denominator)

    @property
    def reads(self) -> set[str]:
        return {name for term in self.terms for name in fields_read(term)}

    @property
    def needs_loss(self) -> bool:
        return not {"loss", "oracle_loss"}.isdisjoint(self.reads)

    @property
    def grows_with_loss(self) -> bool:
        """Whether a large loss might make it as large."""
        return "loss" in self.reads and math.isinf(self.largest - self.smallest)

    def of(self, expected: Mapping[Term, Any]) -> Any:
        """The metric's value, from the mean of each term."""
        return self.scale * (self.above + expected[self.numerator]) / self.divisor(expected)

    def divisor(self, expected: Mapping[Term, Any]) -> Any:
        """The part below the line."""
        return 1.0 if self.denominator is None else self.below + expected[self.denominator]


def _one_of_the_rejections(mean: Outcome) -> Any:
    return 1 / (1 + mean.rejections)


def usual_metrics(eta: Any = 1.0, loss_unit: Any = 1.0) -> dict[str, Metric]:
    """The metrics of every table, in its order."""
    share: dict[str, Any] = {"smallest": 0, "largest": 1}
    metrics = (
        Metric("fdr", "false_share", event=_one_of_the_rejections, **share),
        Metric("mfdr", "false_rejections", "rejections", below=eta, **share),
        Metric("fwer", "any_false", **share),
        Metric("power", "true_rejections", "non_nulls", is_benefit=True, **share),
        Metric("rejections", "rejections", smallest=0),
        Metric("false_rejections", "false_rejections", smallest=0),
        Metric("risk", "loss", smallest=0, scale=loss_unit),
        Metric("oracle_risk", "oracle_loss", smallest=0, scale=loss_unit),
        Metric("inflation", "loss", "oracle_loss", above=1, below=1, smallest=0),
    )
    return {metric.name: metric for metric in metrics}


def _exponent(_: str, value: Any) -> float | None:
    exponent = checks.real("loss", 2 if value is None else value, "(0, 2]")
    return None if exponent == 2 else exponent


def _added(_: str, added: tuple[Metric, ...]) -> tuple[Metric, ...]:
    names = [*usual_metrics(), *(each.name for each in added)]
    if len(set(names)) < len(names):
        raise InputError(f"Two metrics are called {max(names, key=names.count)}; rename one.")
    return added


class Scoring(Spec):
    """The choices behind the metrics. The loss is |error|^r; None stands for r = 2, which is faster."""

    eta: float = checked(lambda _, value: checks.real("eta", value, "[0, inf)"), default=1.0)
    loss: float | None = checked(_exponent, default=None)
    oracle: str = checked(
        lambda _, value: checks.choice("oracle", value, ORACLES), default="ideal", static=True
    )
    added: tuple[Metric, ...] = checked(_added, default=(), static=True)

    @property
    def exponent(self) -> float:
        return 2.0 if self.loss is None else self.loss

    def loss_of(self, error: Array) -> Array:
        """The loss of each error."""
        if self.loss is None:
            return error * error
        return jnp.exp(jnp.asarray(self.loss, error.dtype) * jnp.log(jnp.abs(error)))

    @property
    def loss_of_keeping(self) -> Any:
        """E |N(0, 1)|^r, the risk of estimating a mean by its observation."""
        if self.loss is None:
            return 1.0
        return jnp.exp(self.loss / 2 * math.log(2) + gammaln((self.loss + 1) / 2)) / math.sqrt(math.pi)

    def oracle_loss_of(self, mean: Any) -> Array:
        """Each mean's share of the oracle's risk. The threshold oracle has none, as it weighs all at once."""
        if self.oracle != "ideal":
            return (mean != 0).astype(mean.dtype)
        keeping = 1 if self.loss is None else self.loss_of_keeping.astype(mean.dtype)
        return self.loss_of(mean).clip(max=keeping)

    @property
    def decision_terms(self) -> list[OfDecisions]:
        """The terms that need every test's decision."""
        return [term for each in self.added for term in each.terms if isinstance(term, OfDecisions)]

    def metrics(self, sigma: Any = 1.0, has_loss: bool = True) -> dict[str, Metric]:
        """The metrics of a table. Those that need a loss are left out if the model has none."""
        usual = usual_metrics(self.eta, sigma**self.exponent).values()
        for metric in self.added:
            if metric.needs_loss and not has_loss:
                raise InputError(f"The metric {metric.name} needs a loss, which this model does not have.")
        return {each.name: each for each in (*usual, *self.added) if has_loss or not each.needs_loss}


def is_null(effect: Any, sides: int) -> Any:
    """Whether the null hypothesis holds: effect = 0, or effect <= 0 for a one-sided test."""
    return effect == 0 if sides == 2 else effect <= 0
