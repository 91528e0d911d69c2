"""Intervals must cover where few replicates differ, and a sample variance knows nothing."""

import math

import numpy as np
import pytest

import jaxfdr as jf

RUNS = 400
NEARLY_EQUAL = [
    (jf.Spikes(1000, 3, 5.0), jf.Bonferroni(0.05), jf.Hochberg(0.05), 5000),
    (jf.Spikes(100, 2, 4.0), jf.BH(0.05), jf.StepDown(0.05), 1000),
    (jf.TwoPoint(100, 0.05, 3.0), jf.BH(0.1), jf.BH(0.1002), 2000),
    (jf.Spikes(200, 5, 3.5), jf.Holm(0.05), jf.Hochberg(0.05), 3000),
    (jf.Spikes(10, 5, 12.0), jf.HardThreshold(9), jf.HardThreshold(9.1), 1000),
    (
        jf.TwoPoint(50, 0.3, 2.5),
        jf.AlphaInvesting(jf.Geometric(0.2), 0.05, 0.5),
        jf.AlphaInvesting(jf.Geometric(0.2), 0.05002, 0.5),
        2000,
    ),
]


def assert_covers(rows, truth):
    covered = np.mean([row.low <= truth <= row.high for row in rows])
    assert covered > 0.95 - 3 * math.sqrt(0.95 * 0.05 / len(rows)), (rows[0], truth, covered)


@pytest.mark.parametrize("controls", [True, False])
@pytest.mark.parametrize(("model", "first", "second", "replicates"), NEARLY_EQUAL, ids=repr)
@pytest.mark.slow
def test_differences_and_ratios_of_nearly_equal_procedures(model, first, second, replicates, controls):
    exact = jf.exact(model, [first, second], tolerance=1e-7)
    runs = [jf.simulate(model, [first, second], replicates, seed, controls=controls) for seed in range(RUNS)]
    gaps = [run.differences() for run in runs]
    for metric in ("risk", "inflation", "fdr", "mfdr", "fwer", "power", "rejections", "false_rejections"):
        truths = [exact.get(metric, index).estimate for index in (0, 1)]
        assert_covers([gap.get(metric) for gap in gaps], truths[1] - truths[0])
        assert_covers([run.get(metric, 0) for run in runs], truths[0])
    ratio = exact.get("inflation", 1).estimate / exact.get("inflation", 0).estimate
    assert_covers([run.risk_ratio(1, 0) for run in runs], ratio)


@pytest.mark.parametrize(
    ("model", "procedure", "metric"),
    [
        (jf.Spikes(20, 10, 30), jf.Bonferroni(0.006), "rejections"),  # a few false ones above ten sure ones
        (jf.Means([9.0]), jf.HardThreshold(6), "risk"),  # a rare miss costs 81
        (jf.TwoPoint(10, 1e-4, -30), jf.Uncorrected(0.3, sides=1), "risk"),  # a rare mean costs 900
    ],
    ids=repr,
)
def test_a_rare_event_on_top_of_a_steady_figure(model, procedure, metric):
    rows = [jf.simulate(model, procedure, 1000, seed).get(metric) for seed in range(RUNS)]
    assert_covers(rows, jf.exact(model, procedure).get(metric).estimate)


def test_the_wealth_of_a_stream_that_seldom_rejects():
    # One test at level 0.001 leaves 0.009, and earns 0.5 once in a thousand.
    rule = jf.AlphaInvesting(jf.Geometric(0.1), w0=0.01, omega=0.5)
    rows = [jf.curves(jf.Means([0.0]), rule, 1000, seed).get("wealth") for seed in range(100)]
    assert_covers(rows, 0.009 + 0.5 * 0.001)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "target"), [("rejections", 2e-4), ("fwer", 2e-4)])
def test_stopping_at_a_target_standard_error(tmp_path, monkeypatch, metric, target):
    # Stopping early favours the runs that happened to see few events.
    monkeypatch.setattr("jaxfdr.study.running.write_report", lambda *_: None)
    text = (
        f'models = "Spikes(20, 10, 30)"\nprocedures = "Bonferroni(0.0012)"\ntarget_stderr.{metric} = {target}'
    )
    rows = []
    for seed in range(RUNS):
        (path := tmp_path / "study.toml").write_text(f"{text}\nseed = {seed}")
        frame = jf.run(path, tmp_path / str(seed), progress=False).to_frame()
        rows.append(frame.set_index("metric").loc[metric])
    assert_covers(rows, jf.exact(jf.Spikes(20, 10, 30), jf.Bonferroni(0.0012)).get(metric).estimate)
