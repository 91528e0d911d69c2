"""What a metric must reach, and from which side."""

import re
from typing import Any, NamedTuple

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, unknown
from jaxfdr.core.metrics import Metric
from jaxfdr.core.named_metrics import require_metric

_GAINS = ("power", "any_power", "all_power", "rejections")
_COSTS = ("fdr", "mfdr", "fwer", "fnr", "false_rejections", "sign_errors", "risk", "oracle_risk", "inflation")
#: The metrics that can be given as keywords, as in power=0.8.
KEYWORDS = (*_GAINS, *_COSTS)


class Target(NamedTuple):
    """`added` is what `simulate` needs as `metrics` to give the row called `name`."""

    name: str
    level: float
    at_least: bool
    added: Any

    @staticmethod
    def of(metric: Any, at_least: Any, at_most: Any, keywords: dict[str, Any], n: int) -> "Target":
        for name in keywords.keys() - KEYWORDS:
            if name == "target":
                raise InputError("Give the target as at_least= or at_most=, which also says its side.")
            raise unknown("argument or metric", name, KEYWORDS)
        levels = {"at_least": at_least, "at_most": at_most, **keywords}
        given = {name: level for name, level in levels.items() if level is not None}
        if len(given) != 1 or (metric is None) != (given.keys() <= keywords.keys()):
            raise InputError(
                "Give one target: either one such as power=0.8 or fdr=0.05, "
                "or a metric with one of at_least and at_most."
            )
        ((word, level),) = given.items()
        level, rises = checks.real(word, level, "(-inf, inf)"), word in ("at_least", *_GAINS)
        metric = word if metric is None else metric
        if isinstance(metric, str) and re.fullmatch(r"power\[\d+\]|each_power", metric):
            if metric == "each_power":
                raise InputError('Name one test of each_power, as in metric="power[0]".')
            return Target(metric, level, rises, "each_power")
        return Target(require_metric(metric, n).name, level, rises, [metric])

    def require_among(self, metrics: dict[str, Metric]) -> None:
        """Refuses a metric that the model does not have, and a level that the metric cannot take."""
        if self.name not in metrics:
            raise InputError(f"This model does not give the metric {self.name}.")
        metric = metrics[self.name]
        checks.real(f"The target for {self.name}", self.level, f"[{metric.smallest:g}, {metric.largest:g}]")

    def surplus(self, value: float) -> float:
        """By how much a value of the metric is better than the target."""
        return value - self.level if self.at_least else self.level - value

    def __str__(self) -> str:
        return f"{self.name} of at {'least' if self.at_least else 'most'} {self.level:g}"
