"""The risk of one test's estimator, and how the rules spend."""

import numpy as np
from scipy.stats import norm

import jaxfdr as jf
from experiments.common import point


def run(gallery):
    points = []
    for level in (0.05, 0.001):
        z = norm.isf(level / 2)
        for mean in np.linspace(0, 7, gallery.pick(3, 71, 281)):
            result = jf.exact(jf.Means([mean]), jf.Uncorrected(level))
            bias = norm.pdf(z - mean) - norm.pdf(z + mean) - mean * (1 - result.get("rejections").estimate)
            parts = {
                "risk": result.get("risk"),
                "bias²": bias**2,
                "variance": result.get("risk").estimate - bias**2,
            }
            points += [
                point(name, "squared error", part, mean=mean, level=level) for name, part in parts.items()
            ]
    gallery.lines("testimator", points, "mean", "The testimator", panels="level")

    points = []
    for rule in (jf.Universal(), *map(jf.Geometric, (0.1, 0.01, 0.001))):
        levels = jf.apply(jf.AlphaInvesting(rule, w0=1), np.ones(10_000)).levels
        tests = np.unique(np.geomspace(1, 10_000, 120).astype(int))
        points += [
            point(repr(rule), "level", levels[test - 1], test=test)
            for test in tests
            if levels[test - 1] > 1e-7
        ]
    gallery.lines("spending", points, "test", "Levels from wealth 1, with no rejection", log="xy")
