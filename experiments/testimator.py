"""The risk of one test's estimator, and how the rules spend."""

from itertools import product

import numpy as np
from scipy.stats import norm

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import Gallery, Point, joined, point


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


def cases(gallery: Gallery) -> list[Cases]:
    means = np.linspace(0, 7, gallery.pick(3, 71, 281))
    rules = jf.Universal(), *map(jf.Geometric, (0.1, 0.01, 0.001))
    return [Cases(error_parts, product((0.05, 0.001), means)), Cases(levels_spent, product(rules))]


def draw(gallery: Gallery, errors: list[list[Point]], levels: list[list[Point]]) -> None:
    gallery.lines("testimator", joined(errors), "mean", "The testimator", panels="level")
    gallery.lines("spending", joined(levels), "test", "Levels from wealth 1, with no rejection", log="xy")
