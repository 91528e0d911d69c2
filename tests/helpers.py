"""Reference values, which were computed in float64 apart from this project, and plain NumPy twins."""

import json
import math
from pathlib import Path

import numpy as np
from scipy import stats

import jaxfdr as jf

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
UNIVERSAL = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)


def figures_of(case):
    return {key: value for key, value in case.items() if key not in ("model", "procedure")}


def assert_near(row, truth, truth_stderr=0.0):
    """Within four standard errors, plus the rounding of a seven-digit reference."""
    allowed = 4 * math.hypot(row.stderr, truth_stderr) + 1e-7 * abs(truth)
    assert abs(row.estimate - truth) <= allowed, f"{row} is not {truth}"


def assert_mean_near(row, samples):
    assert_near(row, np.mean(samples), stats.sem(samples))


def universal_level(wealth):
    """The rule as Foster and Stine print it, which is sound for wealths above 0.03."""
    return np.minimum(1, wealth - 1 / np.log2(1 + 2 ** (1 / wealth)))


def invest(pvalues, level_of, w0, omega):
    """Rejections of alpha-investing, for p-values shaped (replicates, n)."""
    wealth, rejected = np.full(len(pvalues), w0), np.zeros(pvalues.shape, bool)
    for test in range(pvalues.shape[1]):
        level = level_of(wealth)
        rejected[:, test] = pvalues[:, test] <= level
        wealth = wealth - level + omega * rejected[:, test]
    return rejected


def hard_threshold_risk(mean, cutoff):
    """Power and risk by numerical integration."""
    power = stats.norm.sf(cutoff - mean) + stats.norm.cdf(-cutoff - mean)
    inside = stats.norm.expect(lambda z: z * z, lb=-cutoff - mean, ub=cutoff - mean, epsabs=1e-13)
    return power, mean**2 * (1 - power) + 1 - inside


def assert_same_figures(result, other):
    assert result.get("rejections", 0).estimate == other.get("rejections", 0).estimate
    np.testing.assert_allclose([row[3:7] for row in result.rows], [row[3:7] for row in other.rows], rtol=1e-6)


class Card:
    platform = "gpu"

    def __init__(self, memory=60 << 30):
        self.memory = memory

    def memory_stats(self):
        return {"bytes_limit": self.memory}
