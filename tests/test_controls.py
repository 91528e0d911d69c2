import numpy as np
import pytest

import jaxfdr as jf
from tests.helpers import UNIVERSAL, assert_near

SETTINGS = [
    (jf.Spikes(1000, 50, 3.0), jf.BH(0.1)),
    (jf.TwoPoint(100, 0.1, 5.0, sigma=2), jf.Hochberg(0.3, sides=1)),
    (jf.Spikes(100, 2, 0.5), jf.Bonferroni(0.02)),  # spikes are all but never found
    (jf.Spikes(100, 10, 7.5), jf.BH(0.05)),  # and here all but never missed
    (jf.Prior(40, [0, 1, -4], [0.8, 0.1, 0.1]), UNIVERSAL),
]


@pytest.mark.accuracy
@pytest.mark.parametrize(("model", "procedure"), SETTINGS, ids=repr)
@pytest.mark.slow
def test_controls_keep_the_risk_and_never_widen_its_error(model, procedure):
    sharp, plain = (jf.simulate(model, procedure, 1e6, controls=flag) for flag in (True, False))
    exact = jf.exact(model, procedure, tolerance=1e-6)
    for metric in ("risk", "inflation"):
        assert_near(sharp.get(metric), exact.get(metric).estimate)
    assert sharp.get("risk").stderr <= plain.get("risk").stderr
    assert sharp.get("fdr") == plain.get("fdr")


@pytest.mark.parametrize(("model", "procedure"), SETTINGS, ids=repr)
@pytest.mark.slow
def test_controlled_intervals_cover(model, procedure):
    truth, runs = jf.exact(model, procedure, tolerance=1e-6).get("risk").estimate, 400
    rows = [jf.simulate(model, procedure, 2000, seed).get("risk") for seed in range(runs)]
    assert abs(np.mean([row.low <= truth <= row.high for row in rows]) - 0.95) < 4 * np.sqrt(
        0.95 * 0.05 / runs
    )


@pytest.mark.parametrize(
    ("model", "procedure"), [SETTINGS[0], (jf.TwoPoint(1000, 0.1, 3.0), UNIVERSAL)], ids=repr
)
def test_controls_cut_the_variance_tenfold(model, procedure):
    sharp, plain = (jf.simulate(model, procedure, 1e4, controls=flag).get("risk") for flag in (True, False))
    assert sharp.stderr**2 < plain.stderr**2 / 10


@pytest.mark.parametrize("prob", [0.01, 0.1])
def test_intervals_cover_when_a_stream_seldom_rejects(prob):
    model, procedure = jf.TwoPoint(100, prob, 2), jf.AlphaInvesting()
    truth, runs = jf.exact(model, procedure, tolerance=1e-7).get("risk").estimate, 200
    rows = [jf.simulate(model, procedure, 2000, seed).get("risk") for seed in range(runs)]
    assert np.mean([row.low <= truth <= row.high for row in rows]) > 0.95 - 4 * np.sqrt(0.95 * 0.05 / runs)
