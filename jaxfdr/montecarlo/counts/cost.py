"""What the counts path would cost, for the planner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxfdr.models.groups import CountLaw
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.penalized import signed_root

# As many drawn tests as take the same time, for one group.
_ALONE, _WITH_A_TABLE, _PER_REVEALED_SCORE = 150, 400, 100
_ANY_REPLICATE = 128
_PASSES = {Form.SINGLE_STEP: 0.2, Form.TWO_STAGE: 2, Form.PENALIZED: 3, Form.WITHIN_STEP_UP: 8}


def needs_table(procedures: Sequence[Any]) -> bool:
    """Whether any count will be wanted below an earlier one."""
    return len(procedures) > 1 or procedures[0].form not in Form.STEP_UP | Form.SINGLE_STEP


def counting_cost(law: CountLaw, n: int, procedures: Sequence[Any]) -> int:
    """The time of a replicate, in drawn tests."""
    passes = sum(_PASSES.get(each.form, 1) for each in procedures)
    # Each pass searches the knots of those before it.
    cost = passes * (_WITH_A_TABLE * (1 + passes / 20) if needs_table(procedures) else _ALONE)
    return _ANY_REPLICATE + int(
        len(law.sizes) * (cost + _PER_REVEALED_SCORE * revealed_scores(law, n, procedures))
    )


def revealed_scores(law: CountLaw, n: int, procedures: Sequence[Any]) -> float:
    """About how many scores penalised rules must draw one by one, for the factors that make that most.

    They lie between the first rank that is expected to fail and the last that is expected to pass.
    """
    factors = np.random.default_rng(0).normal(0, 2, (law.loadings.shape[1], 100 if law.loadings.size else 1))
    centres = (law.means[:, None] + law.loadings @ factors)[..., None]
    spreads = np.sqrt(np.maximum(1 - (law.loadings**2).sum(1), 1e-18))[:, None, None]
    total = 0.0
    for rule in (each for each in procedures if each.form is Form.PENALIZED):
        largest = rule.largest_size(float(n))
        ranks = np.geomspace(1, max(n if largest is None else float(largest), 1), 200)
        cutoffs = np.asarray(signed_root(rule.price(ranks, float(n))))
        shares = sum(special.ndtr((sign * centres - cutoffs) / spreads) for sign in (1, -1)[: rule.sides])
        passes = np.tensordot(law.sizes, shares, 1) >= ranks * (1 - 1e-9)
        first_failure = np.where(passes, np.inf, ranks).min(1)
        # A rule that stops at its largest size must find the very score of that rank.
        spans = np.where(
            passes[:, -1] & (largest is not None),
            ranks[-1],
            np.where(passes, ranks, 0).max(1) - first_failure,
        )
        total += max(spans.max(), 0)
    return total
