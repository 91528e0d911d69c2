import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from tests.helpers import REFERENCE, assert_near, figures_of, hard_threshold_risk

pytestmark = pytest.mark.accuracy


def label(case):
    return f"{case['model']} {case['procedure']}"


@pytest.mark.parametrize("case", REFERENCE["battery_exact"] + REFERENCE["stream_exact"], ids=label)
def test_simulation_meets_the_exact_values(case):
    procedure = parse(case["procedure"])
    result = jf.simulate(parse(case["model"]), procedure, 2e5 if isinstance(procedure, jf.Stream) else 2e6)
    assert (result.rows[0].model, result.rows[0].procedure) == (case["model"], case["procedure"])
    for metric, truth in figures_of(case).items():
        assert_near(result.get(metric), truth)


@pytest.mark.parametrize(
    "case", [c for c in REFERENCE["battery_exact"] if "n=1000," in c["model"]], ids=label
)
def test_the_dense_path_meets_them_too(case):
    result = jf.simulate(parse(case["model"]), parse(case["procedure"]), 3e5, method="dense")
    assert result.method == "dense"
    for metric, truth in figures_of(case).items():
        assert_near(result.get(metric), truth)


@pytest.mark.parametrize(("method", "replicates"), [("tail", 4e6), ("dense", 3000)])
def test_bonferroni_is_right_in_the_far_tail(method, replicates):
    procedures = [jf.Bonferroni(0.05), jf.Bonferroni(0.5)]
    result = jf.simulate(jf.Spikes(10**6, 0, 0), procedures, replicates, method=method)
    for procedure in procedures:
        assert_near(result.get("fwer", procedure), -np.expm1(-procedure.alpha))


@pytest.mark.parametrize("method", ["tail", "dense"])
def test_hard_thresholding_has_its_closed_form(method):
    means = np.array([0, 0, 0, 0.5, -1.5, 2, 3, -4, 1e7, 1e-60])
    result = jf.simulate(jf.Means(means), jf.HardThreshold(1.7), 1e6, method=method)
    power, risk = np.array([hard_threshold_risk(mean, 1.7) for mean in means]).T
    assert_near(result.get("risk"), risk.sum())
    assert_near(result.get("power"), power[3:].mean())
    assert_near(result.get("fwer"), 1 - (1 - power[0]) ** 3)
    assert result.get("oracle_risk")[3:7] == (5.25, 0, 5.25, 5.25)


def test_a_level_far_below_float32_is_honoured():
    # After 400 nulls the level is near 1e-122, and the last mean sits on its cutoff.
    procedure = jf.AlphaInvesting(jf.Geometric(0.5), w0=0.1, omega=0)
    cutoff = stats.norm.isf(0.1 * 0.5**401 / 2)
    assert_near(jf.simulate(jf.Spikes(401, 1, cutoff, at="last"), procedure, 5e4).get("power"), 0.5)


def test_wealth_keeps_falling_in_a_long_stream():
    # Each bet is below float32's resolution of the wealth, yet together they take 0.5% of it.
    procedure = jf.AlphaInvesting(jf.Geometric(2.5e-8), w0=1e6, omega=0)
    spent = 1e6 * -np.expm1(2e5 * np.log1p(-2.5e-8))
    assert_near(jf.simulate(jf.Spikes(2e5, 0, 0, at="first"), procedure, 1500).get("rejections"), spent)
