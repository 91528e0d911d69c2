"""Priors that are fitted to a pilot, and the intervals that `solve` takes from them."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from jaxfdr.models.pilot import EDGES
from jaxfdr.numerics.mixtures import Mixture
from scripts.check_pilot import CASES, coverage, interval, limiting_samples, pilot_scores

SMALL = CASES["small"]
SCORES = pilot_scores(SMALL, np.random.default_rng(0))


@pytest.mark.parametrize("df", [2, 18, math.inf])
def test_the_fit_meets_the_conditions_of_a_maximum(df):
    """No atom can raise the likelihood, with the chances of the bins taken from SciPy."""
    rng = np.random.default_rng(1)
    shifts = rng.choice([0, -2.0, 3.0], 5000, p=[0.7, 0.1, 0.2])
    z = shifts + rng.normal(size=5000)
    prior = (
        jf.fit_pilot(z=z)
        if df == math.inf
        else jf.fit_pilot(t=z / np.sqrt(rng.chisquare(df, 5000) / df), df=df)
    )
    law = stats.norm(prior.atoms) if df == math.inf else stats.nct(df, prior.atoms)
    below = law.cdf(EDGES[:, None])  # NaN in the far tails
    below = np.where(np.isnan(below), EDGES[:, None] > prior.atoms, below)
    chances = np.diff(below, axis=0, prepend=0, append=1)[prior.counts > 0]
    slopes = (prior.counts[prior.counts > 0] / (chances @ prior.weights)) @ chances / 5000
    assert slopes.max() < 1 + 1e-3 and slopes[prior.weights > 1e-3].min() > 1 - 1e-3
    _, low, high = prior.null_share
    assert low < 0.7 < high and not prior.misfits


def test_with_two_components_the_extremes_are_the_binomial_likelihood_interval():
    mixture = Mixture(np.eye(2), np.array([30.0, 70.0]))

    def excess(share):
        return 2 * (stats.binom.logpmf(30, 100, 0.3) - stats.binom.logpmf(30, 100, share)) - 3.84

    found = [mixture.extreme(sign * np.array([1.0, 0]), np.ones(2), 3.84)[0] for sign in (-1, 1)]
    assert found == pytest.approx([optimize.brentq(excess, 0.3, end) for end in (0.01, 0.99)], abs=1e-3)


@pytest.mark.parametrize("arms", [1, 2])
def test_effects_are_in_standard_deviations(arms):
    rng = np.random.default_rng(2)
    data = rng.normal(size=(2, 12, 4000)) + np.array([2.0, 0])[:, None, None] * (np.arange(4000) < 1000)
    t = (stats.ttest_ind(*data) if arms == 2 else stats.ttest_1samp(data[0], 0)).statistic
    pilot = jf.fit_pilot(t=t, samples=12, arms=arms, n=100)
    assert (type(pilot), pilot.samples, pilot.n) == ((jf.OneSample, jf.TwoSample)[arms - 1], 12, 100)
    assert pilot.effects.atoms @ pilot.effects.weights == pytest.approx(
        0.5, abs=4 * math.sqrt(arms / 12 / 4000)
    )


def test_simulating_the_fit_repeats_the_pilot():
    row = jf.simulate(jf.fit_pilot(t=SCORES, samples=10), jf.Uncorrected(0.05), 1000).get("rejections")
    seen = np.sum(np.abs(SCORES) > stats.t.isf(0.025, 18))
    assert abs(row.estimate - seen) < 2 * math.sqrt(seen)


def test_solve_carries_the_pilots_error():
    pilot = jf.fit_pilot(t=SCORES, samples=10)
    found = jf.solve(pilot, jf.BH(0.05), "samples", power=0.8)
    assert (found.low, found.value, found.high) == pytest.approx(interval(pilot, False), rel=0.04, abs=1)
    assert found.get("samples")[5:7] == (found.low, found.high) and "95% interval" in found.answer
    assert len(found.plot().axes) == 2
    capped = jf.solve(pilot, jf.BH(0.05), "samples", power=0.8, between=(2, found.value + 2))
    assert capped.high == math.inf and capped.to_dict()["high"] is None and "no limit" in capped.answer


def test_a_lower_limit_on_effects_raises_the_upper_end():
    highs = [
        interval(jf.fit_pilot(t=SCORES, samples=10, smallest=each), False)[2] for each in (0.9, 0.45, 0.2)
    ]
    assert limiting_samples(SMALL.effects, SMALL.shares) < highs[0] < highs[1] / 2 < highs[2] / 4


@pytest.mark.slow
def test_intervals_cover_the_true_sample_size():
    *_, above, below = coverage(SMALL, 12, by_solve=True)
    assert above + below <= stats.binom.isf(0.003, 12, 0.05)
    *_, above, below = coverage(SMALL, 50, by_solve=False)
    assert above + below <= stats.binom.isf(0.003, 50, 0.05)


def test_dependence_widens_the_interval():
    """In blocks of ten identical tests, a count varies ten times as much."""
    plain, blocks = (
        jf.fit_pilot(t=SCORES, df=18, noise=each) for each in (jf.Independent(), jf.Blocks(10, 1))
    )
    assert blocks.design_effect == pytest.approx(10, rel=4 * math.sqrt(2 / 2048))
    assert blocks.null_share[1] < plain.null_share[1] < plain.null_share[2] < blocks.null_share[2]


def test_scores_that_cannot_inform_a_plan_are_flagged():
    noise = np.random.default_rng(3).normal(size=1000)
    with pytest.raises(jf.InputError, match="pure noise"):
        jf.solve(jf.fit_pilot(z=noise, samples=5), jf.BH(0.05), "samples", power=0.8)
    assert "do not trust" in jf.fit_pilot(z=np.append(0.7 * noise, 4 + noise[:50])).summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one of z= and t="),
        ({"t": SCORES}, "need the pilot's samples"),
        ({"z": SCORES, "df": 4}, "no df"),
        ({"z": SCORES[:9]}, "at least 50 scores"),
        ({"z": np.abs(SCORES)}, "no signs"),
        ({"t": SCORES, "samples": (9, 7), "arms": 1}, "one for each arm"),
        ({"z": SCORES, "smallest": 0}, "smallest must be in"),
        ({"z": SCORES, "noise": jf.StudentT(5)}, "normal"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(jf.InputError, match=message):
        jf.fit_pilot(**arguments)


def test_the_command_prints_a_call_that_gives_the_same_fit(cli, tmp_path):
    (file := tmp_path / "pilot.csv").write_text(
        "gene,t,p\nblank,NA,NA\n" + "".join(f"g,{t},1\n" for t in SCORES)
    )
    code, out, error = cli("fit-pilot", file, "--t", "--samples", "10,10")
    assert code == 0 and "share of nulls" in error and "1 of the pilot's 1,001 scores" in error
    assert np.array_equal(parse(out).effects.weights, jf.fit_pilot(t=SCORES, samples=10).effects.weights)
    assert repr(jf.fit_pilot(t=[math.nan, *SCORES], samples=10)) == out.strip()


def test_a_pilot_with_unequal_arms():
    rng = np.random.default_rng(1)
    treated, control = rng.normal(size=(20, 4000)) + 3, rng.normal(size=(5, 4000))
    fit = jf.fit_pilot(t=stats.ttest_ind(treated, control).statistic, samples=(20, 5))
    assert (fit.samples, fit.effects.df) == (8, 23)
    # One estimate of the effect has the variance 1/20 + 1/5 + 3²/(2 × 23).
    assert fit.effects.atoms @ fit.effects.weights == pytest.approx(3, abs=4 * (0.45 / 4000) ** 0.5)
