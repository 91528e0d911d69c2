"""Refuses a search whose objective has no largest value in its set."""

import math

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.search.objective import ROUGH, Objective
from jaxfdr.search.problem import LARGEST_MEAN, LONGEST_VECTOR, Candidate, Problem

# Past any cutoff, and low enough for a float32 z-score to keep its noise.
_HEIGHTS = 1e2, 1e4, 1e6
_LEAST_POWER = 0.1


def _probes(problem: Problem) -> list[Candidate]:
    """Spikes of height 1: one at either end, and as many as a member of the set can send far away."""
    n = problem.n
    most = problem.most_spikes
    if problem.is_prior:
        # A prior can draw any number. In a ball, k means of height h have a chance of h^(-p k) to lose h².
        p = getattr(problem.within, "p", None)
        most = n if p is None else max(1, math.ceil(2 / p) - 1)
    most = min(most, n, LONGEST_VECTOR)
    places = dict.fromkeys([range(1), range(most), range(1) if problem.orderless else range(n - 1, n)])
    signs = (1.0, -1.0) if problem.signed else (1.0,)
    return [
        Candidate(np.full(len(at), sign), np.ones(len(at)), np.array(at)) for at in places for sign in signs
    ]


def _powers(objective: Objective, probe: Candidate) -> np.ndarray:
    """For each procedure, the power of the height at which its risk grows: 0 if it levels off."""

    def compute() -> np.ndarray:
        settings = (objective.setting(probe._replace(heights=each * probe.heights)) for each in _HEIGHTS)
        risks = np.array(
            [[each["loss"] for each in objective.expected(*setting, ROUGH)] for setting in settings]
        )
        rises = (risks[1:] - risks[0]).clip(min=len(probe.heights))
        return (np.log(rises[1] / rises[0]) / np.log(_HEIGHTS[2] / _HEIGHTS[1])).round(3)

    return objective.recall("growth", *probe, compute=compute)


def require_bounded(objective: Objective, problem: Problem) -> None:
    """Sends means far away and watches the risks, which serves a user's own procedure as well."""
    within = problem.within
    has_edge = (
        within.bounds_moment(math.inf) if problem.is_prior else within.tallest(problem.n) <= LARGEST_MEAN
    )
    if problem.keeps_far_means or has_edge:
        return
    for probe in _probes(problem):
        power, *rival = _powers(objective, probe)
        count, falls = len(probe.heights), probe.heights[0] < 0
        too_rare = problem.is_prior and within.bounds_moment(power / count)
        if too_rare or power < max(rival, default=0) + _LEAST_POWER:
            continue
        if within.bounds_moment(0) and not problem.is_prior:
            raise InputError(f"The worst means in {within} lie beyond ±{LARGEST_MEAN:g}; give a smaller set.")
        moving = f"one mean {'falls' if falls else 'rises'}"
        if count > 1:
            moving = f"{count:,} means {'fall' if falls else 'rise'}"
        cause = "it does not reject them all, or shrinks them too far"
        if falls and problem.procedure.sides == 1:
            cause = "a one-sided test does not reject a very negative mean"
        elif count == 1:
            cause = "it does not reject that mean, or shrinks it too far"
        ball = f"an LpBall with p of at least {power:g}" if problem.is_prior else "an LpBall"
        signs = ', or signs="positive" for means of at least 0' if falls else ""
        raise InputError(
            f"The worst case is unbounded: the risk of {problem.procedure} grows without end as {moving}, "
            f"since {cause}. Give within= a Box or {ball}{signs}."
        )
