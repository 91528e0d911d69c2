"""The risk of one test's estimator, and how the rules spend."""

import numpy as np
from scipy.stats import norm

import jaxfdr as jf
from experiments.common import Gallery, Point, point


def error_parts(level: float, mean: float) -> list[Point]:
    result = jf.exact(jf.Means([mean]), jf.Uncorrected(level))
    risk = result.get("risk")
    z = norm.isf(level / 2)
    bias = norm.pdf(z - mean) - norm.pdf(z + mean) - mean * (1 - result.get("rejections").estimate)
    parts = {"risk": risk, "bias²": bias**2, "variance": risk.estimate - bias**2}
    return [point(name, "squared error", part, mean=mean, level=level) for name, part in parts.items()]


def levels_spent(rule: jf.SpendingRule) -> list[Point]:
    levels = jf.apply(jf.AlphaInvesting(rule, w0=1), np.ones(10_000)).levels
    tests = np.unique(np.geomspace(1, len(levels), 120).astype(int))
    shown = tests[levels[tests - 1] > 1e-7]
    return [point(repr(rule), "level", levels[test - 1], test=test) for test in shown]


def run(gallery: Gallery) -> None:
    means = np.linspace(0, 7, gallery.pick(3, 71, 281))
    errors = [each for level in (0.05, 0.001) for mean in means for each in error_parts(level, mean)]
    gallery.lines("testimator", errors, "mean", "The testimator", panels="level")

    rules = jf.Universal(), *map(jf.Geometric, (0.1, 0.01, 0.001))
    levels = [each for rule in rules for each in levels_spent(rule)]
    gallery.lines("spending", levels, "test", "Levels from wealth 1, with no rejection", log="xy")
