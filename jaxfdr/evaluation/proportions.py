"""The distribution of the false discovery proportion, whose mean is the FDR."""

from typing import Any

import jax
import numpy as np

from jaxfdr.core.metrics import Scoring
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo.runner import merged
from jaxfdr.numerics.runtime import local_devices

_TESTS = 1 << 26
_FEWEST, _MOST = 1000, 100_000  # replicates


def false_shares(model: Any, procedure: Any) -> tuple[np.ndarray, np.ndarray]:
    """The proportions seen in a short simulation, to about four digits, and how often each was."""
    with jax.enable_x64(True):
        setup = Setup.of(model, procedure, Scoring(), _MOST, quantiles=0.5, controls=False)
        replicates = range(min(max(_TESTS // setup.plan.tests, _FEWEST), _MOST))
        histogram: Any = merged(setup.summaries(0, replicates, local_devices()), lambda _: None).histogram
    seen = histogram.counts[0] > 0
    return histogram.largest[0, seen], histogram.counts[0, seen]
