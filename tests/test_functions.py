"""Plain functions as procedures, models and metrics."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import jaxfdr as jf
from jaxfdr.montecarlo import workers
from tests.helpers import assert_mean_near, assert_near

MODEL = jf.Spikes(50, 8, 3.0, noise=jf.Blocks(5, 0.4))


def bh(pvalues, xp=np):
    ascending, n = xp.sort(pvalues), len(pvalues)
    return pvalues <= xp.where(ascending <= 0.1 * xp.arange(1, n + 1) / n, ascending, -1).max()


def through_statsmodels(pvalues, method="fdr_bh"):
    return multipletests(pvalues, 0.1, method)[0]


class Sorting(jf.Battery):
    def reject(self, tests):
        passes = tests.sorted_pvalues <= 0.1 * jnp.arange(1, 51) / 50
        return tests.pvalues <= jnp.where(passes, tests.sorted_pvalues, -1).max()


def experiment(rng):
    is_null = np.arange(50) >= 8
    return 2 * stats.norm.sf(abs(rng.normal(3.0 * ~is_null))), is_null


def signature(rejected, is_null):
    """Differs between any two sets of rejections."""
    return rejected @ 2.0 ** -np.arange(len(rejected))


@pytest.mark.parametrize("model", [MODEL, jf.Generated(experiment, n=50), jf.OneSample(MODEL, 3)], ids=str)
def test_every_way_to_write_bh_decides_alike_in_every_replicate(model):
    ways = [jf.BH(0.1), bh, through_statsmodels, functools.partial(bh, xp=jnp), Sorting()]
    result = jf.simulate(model, ways, 1000, metrics=[signature])
    assert result.get("signature", bh).stderr > 0
    assert {(row.estimate, row.stderr) for row in result.differences().rows if "risk" not in row.metric} == {
        (0, 0)
    }


def test_two_stage_bh_is_statsmodels():
    theirs = functools.partial(through_statsmodels, method="fdr_tsbky")
    result = jf.simulate(MODEL, {"ours": jf.TwoStageBH(0.1), "theirs": theirs}, 500, metrics=[signature])
    assert result.differences().get("signature")[3:5] == (0, 0)
    assert result.get("fdr", jf.TwoStageBH(0.1)).procedure == "ours"
    for power in (1, 3, 10, 1000):
        pvalues = np.random.default_rng(power).random(40) ** power
        rejected, adjusted, *_ = multipletests(pvalues, 0.1, "fdr_tsbky")
        ours = jf.apply(jf.TwoStageBH(0.1), pvalues)
        np.testing.assert_array_equal(ours.rejected, rejected)
        np.testing.assert_allclose(ours.adjusted, adjusted, 1e-12)


def test_metrics_are_those_of_a_plain_loop():
    rng, means = np.random.default_rng(0), np.array([0.3, -2, 3, 0, 0, 0, 0, 0])
    y = rng.normal(means, size=(100_000, 8))
    rejected = abs(y) >= 1.2
    false, found = (rejected & (means == 0)).sum(1), (rejected & (means != 0)).sum(1)
    expected = {
        "fnr": (3 - found) / (8 - false - found).clip(1),
        "any_power": found > 0,
        "all_power": found == 3,
        "fdx(0.25)": 4 * false > false + found,
        "kfwer(2)": false >= 2,
        "sign_errors": (rejected & (y * means < 0)).sum(1),
    }
    own = {"last": lambda rejected, is_null: jnp.sum(rejected[-2:])}
    for metrics, values in (
        (list(expected), expected),
        ("each_power", {f"power[{k}]": rejected[:, k] for k in range(8)}),
        (own, {"last": rejected[:, -2:].sum(1)}),
    ):
        result = jf.simulate(jf.Means(means), jf.HardThreshold(1.2), metrics=metrics)
        for name, samples in values.items():
            assert_mean_near(result.get(name), samples)


def test_a_metric_gets_whatever_it_reads():
    slipped = jf.Metric("slipped", lambda outcome: outcome.sign_errors > 0)
    result = jf.simulate(jf.Means([0.1]), jf.HardThreshold(1), metrics=[slipped])
    assert_near(result.get("slipped"), stats.norm.cdf(-1.1))
    with pytest.raises(jf.InputError, match="needs a loss"):
        jf.simulate(jf.OneSample(MODEL, 3), jf.BH(), metrics=[jf.Metric("big", lambda each: each.loss > 9)])


def test_randomised_rules_get_fresh_numbers_in_each_replicate():
    def with_rng(pvalues, rng):
        return rng.random(len(pvalues)) < 0.3

    def with_key(pvalues, key):
        return jax.random.uniform(key, pvalues.shape) < 0.3

    result = jf.simulate(MODEL, [with_rng, with_key], 4000)
    for rule in (with_rng, with_key):
        assert_near(result.get("rejections", rule), 15)
        assert result.get("rejections", rule).stderr == pytest.approx((50 * 0.21 / 4000) ** 0.5, rel=0.1)
        first, again, other = (jf.apply(rule, np.ones(99), seed=seed).rejected.tolist() for seed in (1, 1, 2))
        assert first == again != other


def test_a_battery_with_its_own_estimates_has_their_risk():
    class JamesStein(jf.Battery):
        def reject(self, tests):
            return tests.pvalues < 0, tests.z * (1 - 8 / (tests.z @ tests.z))

    assert_near(jf.simulate(jf.Means(np.zeros(10)), JamesStein(), 20_000).get("risk"), 2)
    np.testing.assert_allclose(jf.apply(JamesStein(), z=[2.0] * 4 + [np.nan]).estimates, [1] * 4 + [np.nan])


def test_a_failure_names_the_replicate_and_replays():
    def fragile(pvalues):
        if pvalues[0] > 0.999:
            raise ZeroDivisionError("too large")
        return pvalues < 0.01

    with pytest.raises(jf.InputError, match="fragile raised ZeroDivisionError") as caught:
        jf.simulate(MODEL, [jf.BH(), fragile], 50_000, seed=7)
    with pytest.raises(ZeroDivisionError):
        exec(str(caught.value).partition("To replay it: ")[2], {"jf": jf, "model": MODEL, "fragile": fragile})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p[1:], "49"),
        (lambda p: p * np.nan, "nan"),
        (lambda p: p + 1, "no p-value"),
        (lambda p: -p, "no p-value"),
    ],
)
def test_bad_pvalues_name_the_function_and_the_replicate(spoil, cause):
    def sometimes(rng):
        pvalues, is_null = experiment(rng)
        return spoil(pvalues) if pvalues[-1] < 0.01 else pvalues, is_null

    with pytest.raises(jf.InputError, match=rf"sometimes returned .*{cause}.* in replicate \d+") as caught:
        jf.simulate(jf.Generated(sometimes, n=50), jf.BH(), 2000)
    index = int(re.search(r"replicate (\d+)", str(caught.value))[1])
    assert jf.replicate(jf.Generated(experiment, n=50), index).pvalues[-1] < 0.01


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda p: p[1:] < 0.1, "49"),
        (lambda p: p * np.nan, "NaN"),
        (lambda p: p, "float64"),
        (lambda p: None, "None"),
    ],
)
def test_bad_decisions_do_too(rule, cause):
    with pytest.raises(jf.InputError, match=f"<lambda> returned {cause}.* in replicate 0"):
        jf.simulate(MODEL, rule, 10)
    with pytest.raises(jf.InputError, match="<lambda> returned"):
        jf.apply(rule, np.full(50, 0.5))


def test_a_generated_model_has_no_risk():
    result = jf.simulate(jf.Generated(experiment, n=50), [jf.BH(0.1), jf.LOND()], 2000)
    assert_near(result.get("fdr", 0), 0.1 * 42 / 50)
    assert "risk" not in set(result.to_frame().metric)


@pytest.mark.slow
def test_worker_processes_change_no_figure(monkeypatch):
    usual = jf.simulate(MODEL, bh, 20_000)
    monkeypatch.setattr(workers, "LONG_SECONDS", 0)
    monkeypatch.setattr(workers, "core_count", lambda: 2)
    sent, there = [], workers._there
    monkeypatch.setattr(workers, "_there", lambda *call: sent.append(call) or there(*call))
    assert jf.simulate(MODEL, bh, 20_000).rows == usual.rows
    assert len(sent) > 2


@pytest.mark.slow
@pytest.mark.parametrize("xp", [np, jnp])
def test_a_function_can_be_searched(xp):
    def hard(pvalues):
        return xp.asarray(pvalues) <= 0.05

    found = jf.worst_case(hard, 2, within=jf.Box(4), objective="risk", starts=1)
    known = jf.worst_case(jf.Uncorrected(0.05), 2, within=jf.Box(4), objective="risk", starts=1)
    assert found.value == pytest.approx(known.value, rel=0.01)


def test_a_function_given_as_the_model_points_to_generated():
    def draw(rng):
        return rng.random(5), np.ones(5, bool)

    with pytest.raises(jf.InputError, match=r"Generated\(draw, n\)"):
        jf.simulate(draw, jf.BH())
