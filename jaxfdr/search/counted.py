"""Scores on the counts path, each with a standard error that tells a climb how fine a gain is real."""

import math
from typing import Any

import jax
import numpy as np

from jaxfdr.evaluation.simulation import Setup, Simulation
from jaxfdr.montecarlo.runner import merged
from jaxfdr.numerics.runtime import current_device
from jaxfdr.search.objective import CAREFUL, EXACT_GAIN, PLANNED_REPLICATES, SIMULATED_GAIN, Objective

_PILOT_TESTS = 1 << 13  # a first look counts each replicate as this many tests
_PRECISE = 1e-4  # a relative standard error that needs no more replicates
_FRESH_REPLICATES = 1 << 15


class CountedObjective(Objective):
    """A replicate with millions of spikes is an average already, so a few of them can be enough."""

    def score(self, point: Any, effort: int, simulated: bool = False) -> float:
        return float(self._figure(point, effort, simulated)[0])

    def least_gain(self, *points: Any) -> float:
        error = math.hypot(*(self._figure(each, CAREFUL)[1] for each in points))
        return min(max(2 * error, EXACT_GAIN), SIMULATED_GAIN)

    def fresh(self, point: Any) -> Simulation:
        if self._figure(point, CAREFUL)[1] > _PRECISE:
            return super().fresh(point)
        return self._setup(point).run(_FRESH_REPLICATES, self.seed, lambda _: None)

    def _setup(self, point: Any) -> Setup:
        model, procedures = self.setting(point)
        # They stratify a common factor and sharpen the FDR, but only slow down an independent risk.
        controls = not (model.noise_law.independent and self.metric.needs_loss)
        return Setup.of(model, procedures, self.scoring, PLANNED_REPLICATES, "counts", controls=controls)

    def _figure(self, point: Any, effort: int, simulated: bool = False) -> np.ndarray:
        """The score, and its relative standard error."""
        if not simulated and self.recipes(point, effort) is not None:
            return np.array([super().score(point, effort), 0])

        def compute() -> np.ndarray:
            setup = self._setup(point)
            full = self.replicates(effort, setup.plan.tests)
            for count in sorted({min(full, effort // _PILOT_TESTS), full}):
                chunks = setup.summaries(self.draw_seed, range(count), [current_device()])
                result = setup.result(merged(chunks, lambda _: None), self.seed)
                row = result.get(self.metric.name, 0) if self.versus is None else result.risk_ratio(0, 1)
                error = row.stderr / abs(row.estimate) if row.estimate else 1
                if error < _PRECISE:
                    break
            return np.array([row.estimate, error] if np.isfinite(row.estimate + error) else [-np.inf, 1])

        return self.recall("counted", *jax.tree.leaves(point), effort, compute=compute)
