"""Simulated scores, each with a standard error that tells a climb how fine a gain is real."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.evaluation.simulation import Setup, Simulation
from jaxfdr.montecarlo.runner import merged
from jaxfdr.numerics.runtime import current_device, on_every_core
from jaxfdr.procedures.base import Form
from jaxfdr.search.objective import (
    CAREFUL,
    DECISIVE,
    EXACT_GAIN,
    PLANNED_REPLICATES,
    ROUGH,
    SIMULATED_GAIN,
    Objective,
)

_PILOT_SHARE = 16  # a pilot takes one in this many of an effort's replicates
_FEWEST_REPLICATES = 32
# The relative standard error at which a pilot is enough.
_ENOUGH = {ROUGH: 5e-3, CAREFUL: 1e-4, DECISIVE: 1e-5}
_HOPELESS = 5  # standard errors


class Figure(NamedTuple):
    value: float
    stderr: float

    @property
    def relative_error(self) -> float:
        return self.stderr / abs(self.value) if self.value else math.inf


class SimulatedObjective(Objective, ABC):
    """Scores with all that `simulate` has to sharpen them."""

    @abstractmethod
    def _setup(self, point: Any) -> Setup: ...

    def _count(self, setup: Setup, effort: int) -> int:
        return max(self.replicates(effort, setup.plan.tests), _FEWEST_REPLICATES)

    def _simulated(self, point: Any, effort: int) -> Figure:
        def compute() -> tuple[float, float]:
            setup = self._setup(point)
            chunks = setup.summaries(self.draw_seed, range(self._count(setup, effort)), [current_device()])
            result = setup.result(merged(chunks, lambda _: None), self.seed)
            row = result.get(self.metric.name, 0) if self.versus is None else result.risk_ratio(0, 1)
            return (
                (self.sign * row.estimate, np.nan_to_num(row.stderr))
                if np.isfinite(row.estimate)
                else (-np.inf, 0)
            )

        return Figure(*map(float, self.recall("counted", *jax.tree.leaves(point), effort, compute=compute)))


class CountedObjective(SimulatedObjective):
    """For the counts path. A replicate with millions of spikes is an average, so a pilot is often enough."""

    def score(self, point: Any, effort: int, simulated: bool = False) -> float:
        return self._figure(point, effort, simulated).value

    def scores(self, points: list[Any], effort: int, simulated: bool = False) -> np.ndarray:
        """A point that its pilot puts far behind another keeps that first score."""
        values, errors = np.array(on_every_core(lambda each: self._pilot(each, effort, simulated), points)).T
        close = np.flatnonzero(values + _HOPELESS * errors >= (values - _HOPELESS * errors).max())
        values[close] = super().scores([points[k] for k in close], effort, simulated)
        return values

    def least_gain(self, *points: Any) -> float:
        error = math.hypot(*(self._figure(each, CAREFUL).relative_error for each in points))
        return min(max(2 * error, EXACT_GAIN), SIMULATED_GAIN)

    def fresh(self, point: Any) -> Simulation:
        if self._pilot(point, CAREFUL).relative_error > _ENOUGH[CAREFUL]:
            return super().fresh(point)
        setup = self._setup(point)
        return setup.run(self._count(setup, DECISIVE // _PILOT_SHARE), self.seed, lambda _: None)

    def _figure(self, point: Any, effort: int, simulated: bool = False) -> Figure:
        pilot = self._pilot(point, effort, simulated)
        is_enough = pilot.relative_error < _ENOUGH[effort] or self._is_computed(point, effort, simulated)
        return pilot if is_enough else self._simulated(point, effort)

    def _pilot(self, point: Any, effort: int, simulated: bool = False) -> Figure:
        if self._is_computed(point, effort, simulated):
            return Figure(super().score(point, effort), 0)
        return self._simulated(point, effort // _PILOT_SHARE)

    def _is_computed(self, point: Any, effort: int, simulated: bool) -> bool:
        return not simulated and self.recipes(point, effort) is not None

    def _setup(self, point: Any) -> Setup:
        model, procedures = self.setting(point)
        # They stratify a common factor and sharpen the FDR, but only slow down an independent risk.
        controls = not (model.noise_law.independent and self.metric.needs_loss)
        # One path saves compiling, but a penalised rule counts slowly among few spikes.
        method = "auto" if any(each.form is Form.PENALIZED for each in procedures) else "counts"
        return Setup.of(model, procedures, self.scoring, PLANNED_REPLICATES, method, controls=controls)
