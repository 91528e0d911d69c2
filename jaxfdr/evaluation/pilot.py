"""`fit_pilot`."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.evaluation.simulation import simulate
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.noise import Independent, Noise, require_noise
from jaxfdr.models.pilot import EDGES, FittedPrior
from jaxfdr.models.t_tests import OneSample, TwoSample
from jaxfdr.procedures.batteries import Uncorrected

FEWEST_SCORES = 50
_LEVEL, _REPLICATES = 0.1, 2048


def fit_pilot(
    *,
    z: Any = None,
    t: Any = None,
    samples: int | Sequence[int] | None = None,
    arms: int = 2,
    df: float | None = None,
    smallest: float | None = None,
    n: int | None = None,
    noise: Noise = Independent(),  # noqa: B008
) -> Any:
    """A model whose prior of effects is fitted to a pilot's `z` or `t` scores by maximum likelihood.

    With `samples`, the pilot's observations in each of its `arms`, the model is a `TwoSample` or a
    `OneSample` of that size, and its `effects` are in standard deviations. Without, it is a `FittedPrior`
    whose effects are in the pilot's standard errors. Arms of two sizes, as in `samples=(9, 7)`, give the
    `TwoSample` with equal arms that is nearest in precision.
    Missing scores are left out, with a warning. `df` is that of the t-scores, if not the usual one.
    An effect is 0, or at least `smallest` in size: by default, one standard error of the pilot.
    `n` is the number of tests to plan for, and `noise` the dependence in both the pilot and the plan.
    """
    if (z is None) == (t is None):
        raise InputError("Give the pilot's scores as one of z= and t=.")
    scores = _present("t", t) if z is None else _present("z", z)
    if len(scores) < FEWEST_SCORES:
        raise InputError(f"A prior needs at least {FEWEST_SCORES} scores to be fitted to, not {len(scores)}.")
    if scores.min() >= 0 and np.mean(scores < 1) > 0.25:
        raise InputError("The scores have no signs, as with p-values or absolute values; give signed ones.")
    arms = checks.whole("arms", arms, "[1, 2]")
    sizes = _arm_sizes(samples, arms)
    if t is None and df is not None:
        raise InputError("z-scores have no df; give the scores as t=.")
    if z is None and df is None:
        if samples is None:
            raise InputError("t-scores need the pilot's samples in each arm, or else their df.")
        df = sum(sizes) - arms
    unit = math.sqrt(sum(1 / size for size in sizes)) if sizes else 1.0
    smallest = (
        unit
        if smallest is None
        else checks.real("smallest", smallest, f"[{unit / 100:.3g}, {20 * unit:.3g}]")
    )
    prior = FittedPrior(
        len(scores) if n is None else n,
        smallest,
        unit,
        math.inf if df is None else df,
        np.bincount(np.searchsorted(EDGES, scores), minlength=len(EDGES) + 1),
        design_effect=_design_effect(require_noise("noise", noise), len(scores)),
        noise=noise,
    )
    return (OneSample, TwoSample)[arms - 1](prior, round(arms / unit**2)) if sizes else prior


def _present(name: str, given: Any) -> np.ndarray:
    """The scores that are not missing. As in `apply`, the others do not count as tests."""
    array = checks.flat_array(given)
    if array is not None and array.dtype.kind == "f" and (missing := np.isnan(array)).any():
        given = array[~missing]
        logging.getLogger("jaxfdr").warning(
            f"{missing.sum():,} of the pilot's {len(array):,} scores are missing and were left out; "
            f"unless you give n, the plan is for {len(given):,} tests."
        )
    return checks.vector(name, given, "[-inf, inf]")


def _arm_sizes(samples: Any, arms: int) -> list[int]:
    if samples is None:
        return []
    sizes = checks.flat_array(samples)
    if sizes is not None and len(sizes) != arms:
        raise InputError(f"samples must be one number, or one for each arm, of which there are {arms}.")
    return [
        checks.whole("samples", size, "[2, 1e9]") for size in ([samples] * arms if sizes is None else sizes)
    ]


def _design_effect(noise: Noise, n: int) -> float:
    """How many times as much a count of large scores varies under this noise as among independent tests."""
    if not noise.law.normal:
        raise InputError(f"The fit takes the noise to be normal, and {noise} is not.")
    if noise.law.independent:
        return 1.0
    nulls = Spikes(n, 0, 0, noise=noise)
    count = simulate(nulls, Uncorrected(_LEVEL), _REPLICATES, controls=False, progress=False).get(
        "rejections"
    )
    return max(1.0, float(f"{_REPLICATES * count.stderr**2 / (n * _LEVEL * (1 - _LEVEL)):.3g}"))
