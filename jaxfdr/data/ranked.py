"""Runs a rule that is given by its levels on concrete p-values, in NumPy.

A call of compiled code takes longer than adjusting a thousand p-values, and compiling longer than a million.
"""

from typing import Any

import numpy as np

from jaxfdr.data.sorting import ascending_order
from jaxfdr.procedures.base import TIE, Form

#: A test's level depends only on its rank and on n. So these rules can do without the weakest tests.
BY_RANK = Form.SINGLE_STEP | Form.STEP_UP | Form.STEP_DOWN
_EPS = float(np.finfo(float).eps)
_TINY = float(np.finfo(float).tiny)


@np.errstate(all="ignore")  # a rule is written for JAX, which divides by 0 without a word
def ranked_results(rule: Any, pvalues: np.ndarray, rounding: float, n: np.float64) -> dict[str, Any]:
    """Decisions and adjusted values for p-values with no NaN. They are the smallest of `n`."""
    order, ascending = ascending_order(pvalues)
    count = _rejections(rule, ascending, rounding, n)
    # A p-value shares its fate with those that equal it, as levels do not fall.
    found = {"rejected": pvalues <= (ascending[count - 1] if count else -1)}
    rate = rule.rate(n)
    if rate is not None:
        adjusted = np.asarray(rule.adjusted(ascending, n))
        adjusted = adjusted if adjusted.flags.writeable else adjusted.copy()
        # A rounding error at a tie is resolved the way of the decision.
        rate, passed, failed = float(rate), adjusted[:count], adjusted[count:]
        np.minimum(passed, rate, out=passed)
        np.minimum(np.maximum(failed, rate * (1 + _EPS) + _TINY, out=failed), 1, out=failed)
        found["adjusted"] = ascending
        ascending[order] = adjusted
    return found


def _rejections(rule: Any, ascending: np.ndarray, rounding: float, n: np.float64) -> int:
    levels = np.asarray(rule.level(np.arange(1.0, len(ascending) + 1), n))
    passes = ascending <= levels * (TIE + rounding)
    if rule.form is Form.STEP_UP:
        last = len(passes) - 1 - int(passes[::-1].argmax())
        return last + 1 if passes[last] else 0
    first = int(passes.argmin())
    return len(passes) if passes[first] else first
