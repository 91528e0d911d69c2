"""Battery procedures that are a sequence of levels and a selector."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.spec import Keyword, checked, real
from jaxfdr.numerics import gaussian
from jaxfdr.procedures.base import RATES
from jaxfdr.procedures.selectors import CutoffRule, SingleStepRule, StepDownRule, StepUpRule

VANISHING = Keyword("1/log(n)")
_BELOW_ONE = 1 - 2.0**-53


def _fdr_target(name: str, value: Any) -> float | Keyword:
    if not isinstance(value, str):
        return checks.real(name, value, RATES)
    if value.replace(" ", "").lower() not in ("1/log(n)", "1/logn"):
        raise InputError(f"{name} must be a number or {VANISHING!r}, not {brief(value)}.")
    return VANISHING


class FDRLevels(CutoffRule):
    """The levels q k / n. With q="1/log(n)", q is that, taken at n = 3 for fewer tests."""

    q: Any = checked(_fdr_target, default=0.05)

    def rate(self, n: Any) -> Any:
        return 1 / jnp.log(jnp.maximum(n, 3)) if isinstance(self.q, Keyword) else self.q

    def level(self, k: Any, n: Any) -> Any:
        return k * (self.rate(n) / n)


class BH(FDRLevels, StepUpRule):
    """Benjamini and Hochberg's rule, which keeps the FDR of independent tests at most q.

    It rejects the k smallest p-values, for the largest k whose p-value is at most q k / n.
    """


class StepDown(FDRLevels, StepDownRule):
    """The step-down rule at the levels of `BH`."""


class BY(FDRLevels, StepUpRule):
    """Benjamini and Yekutieli: `BH` at q / (1 + 1/2 + ... + 1/n), which holds under any dependence."""

    def level(self, k: Any, n: Any) -> Any:
        return super().level(k, n) / (digamma(n + 1) + np.euler_gamma)


class GBS(StepDownRule):
    """Gavrilov, Benjamini and Sarkar's adaptive step-down rule, at levels q k / (n + 1 - k (1 - q))."""

    q: float = real(RATES, default=0.05)

    def rate(self, n: Any) -> Any:
        return self.q

    def level(self, k: Any, n: Any) -> Any:
        return self.q * k / (n + 1 - k + self.q * k)

    def _adjusted_alone(self, ascending: Any, n: Any) -> Any:
        ranks = ascending.__array_namespace__().arange(1, len(ascending) + 1)
        return ascending / (1 - ascending.clip(max=_BELOW_ONE)) * ((n + 1 - ranks) / ranks)


class _AlphaLevels(CutoffRule):
    alpha: float = real(RATES, default=0.05)

    def rate(self, n: Any) -> Any:
        return self.alpha


class Uncorrected(_AlphaLevels, SingleStepRule):
    """Makes every test at level alpha, with no correction for their number."""

    def level(self, k: Any, n: Any) -> Any:
        return self.alpha


class Bonferroni(_AlphaLevels, SingleStepRule):
    """Makes every test at level alpha / n, which keeps the FWER at most alpha under any dependence."""

    def level(self, k: Any, n: Any) -> Any:
        return self.alpha / n


class _HolmLevels(_AlphaLevels):
    def level(self, k: Any, n: Any) -> Any:
        return self.alpha / (n + 1 - k)


class Holm(_HolmLevels, StepDownRule):
    """Holm's FWER rule for any dependence: step-down, with alpha / (n + 1 - k) for the k-th smallest p."""


class Hochberg(_HolmLevels, StepUpRule):
    """Hochberg's FWER rule for independent tests: step-up, at the levels alpha / (n + 1 - k) of `Holm`."""


class _SidakLevels(_AlphaLevels):
    @abstractmethod
    def _tests_left(self, k: Any, n: Any) -> Any:
        """How many independent tests share alpha at rank k."""

    def level(self, k: Any, n: Any) -> Any:
        return -jnp.expm1(jnp.log1p(-self.alpha) / self._tests_left(k, n))

    def _adjusted_alone(self, ascending: Any, n: Any) -> Any:
        xp = ascending.__array_namespace__()
        tests = self._tests_left(xp.arange(1, len(ascending) + 1), n)
        return -xp.expm1(tests * xp.log1p(-ascending.clip(max=_BELOW_ONE)))


class Sidak(_SidakLevels, SingleStepRule):
    """Every test at level 1 - (1 - alpha)^(1/n), at which n independent nulls have an FWER of just alpha."""

    def _tests_left(self, k: Any, n: Any) -> Any:
        return n


class HolmSidak(_SidakLevels, StepDownRule):
    """The step-down rule at levels 1 - (1 - alpha)^(1/(n + 1 - k))."""

    def _tests_left(self, k: Any, n: Any) -> Any:
        return n + 1 - k


class _FixedCutoff(SingleStepRule):
    @abstractmethod
    def z_cutoff(self, n: Any) -> Any:
        """The score that a test must reach."""

    def level(self, k: Any, n: Any) -> Any:
        return gaussian.pvalue(self.z_cutoff(n), self.sides)


class _GivenCutoff(_FixedCutoff):
    t: float = real("[0, 37]")  # the level of a larger cutoff is too small for a float64


class HardThreshold(_GivenCutoff):
    """Keeps each y that is at least t sigmas from 0."""

    def z_cutoff(self, n: Any) -> Any:
        return self.t


class SoftThreshold(_GivenCutoff):
    """Moves each y toward 0 by t sigmas, and no further: the lasso."""

    has_known_risk: ClassVar[bool] = True

    def z_cutoff(self, n: Any) -> Any:
        return self.t

    def shrinkage(self, z: Array) -> Array:
        return jnp.copysign(jnp.asarray(self.t, z.dtype), z)


class AIC(_FixedCutoff):
    """Akaike's criterion: a penalty of 2 for each mean that is kept, so it rejects where z² >= 2."""

    def z_cutoff(self, n: Any) -> Any:
        return jnp.sqrt(2.0)


class BIC(_FixedCutoff):
    """Schwarz's criterion: a penalty of log n for each mean that is kept, so it rejects where z² >= log n."""

    def z_cutoff(self, n: Any) -> Any:
        return jnp.sqrt(jnp.log(n))


class RIC(_FixedCutoff):
    """Foster and George's penalty of 2 log n for each mean that is kept."""

    def z_cutoff(self, n: Any) -> Any:
        return jnp.sqrt(2 * jnp.log(n))
