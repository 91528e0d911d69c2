"""Battery procedures that are a sequence of levels and a selector."""

from typing import Any

from jaxfdr import gaussian
from jaxfdr.procedures.base import RATES
from jaxfdr.procedures.selectors import SingleStepRule, StepUpRule
from jaxfdr.spec import real


class BH(StepUpRule):
    """Benjamini and Hochberg's step-up rule, at levels q k / n."""

    q: float = real(RATES, default=0.05)

    def level(self, k: Any, n: Any) -> Any:
        return self.q * k / n


class Bonferroni(SingleStepRule):
    """Every test at level alpha / n."""

    alpha: float = real(RATES, default=0.05)

    def level(self, k: Any, n: Any) -> Any:
        return self.alpha / n


class HardThreshold(SingleStepRule):
    """Keeps each y that is at least t sigmas from 0."""

    t: float = real("[0, 37]")  # the level of a larger cutoff is too small for a float64

    def level(self, k: Any, n: Any) -> Any:
        return gaussian.pvalue(self.t, self.sides)
