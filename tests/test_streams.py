"""Delays, a user's gamma, batches and the FWER streams, against onlineFDR and the papers' own sums."""

import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from tests.helpers import assert_mean_near

#: Generated p-values and finishing times, with what onlineFDR 2.19.1 gives for them.
R = json.loads(Path(__file__).with_name("online_fdr_levels.json").read_text())
N = 200
RNG = np.random.default_rng(5)
PVALUES = stats.norm.sf(RNG.normal(4.0 * (RNG.random(N) < 0.3)))
TESTS = np.arange(1, N + 1)
FINISH = np.where(TESTS == 3, 10**6, TESTS + RNG.integers(0, 12, N) * (TESTS % 3 > 0))


def logarithmic(j):
    return 0.07720838 * math.log(max(j, 2)) / (j * math.exp(math.sqrt(math.log(j))))


def power(j):
    return 0.4374901658 / j**1.6


def harmonic(j):
    return 1 / (j * (j + 1))


def listed(shares):
    return lambda j: shares[j - 1] if j <= len(shares) else 0


def literal_levels(rule, pvalues, ends, share):
    """Each level from the whole past, where test k is known after test ends[k], as the papers write it."""
    name, levels = type(rule).__name__, []
    lam, tau = getattr(rule, "lam", -1), getattr(rule, "tau", 1)
    for t in range(1, len(pvalues) + 1):
        known = [k for k in range(t - 1) if ends[k] < t]
        rejected = [k for k in known if pvalues[k] <= levels[k]]
        free = np.array([k + 1 for k in known if not lam < pvalues[k] <= tau])
        if name == "LOND":
            level = rule.q * share(t) * (1 + len(rejected))
        elif name == "OnlineFallback":
            level = rule.alpha * share(t) + sum(levels[k] for k in rejected if ends[k] == t - 1)
        elif name == "ADDISSpending":
            level = rule.alpha * (tau - lam) * share(t - len(free))
        elif name == "AlphaInvesting":
            level = rule.rule.psi * (rule.w0 - sum(levels) + rule.omega * len(rejected))
        else:
            w0 = rule.q / (10 if name == "LORD" else 2)
            rewards = zip(
                [0, *sorted(ends[k] for k in rejected)], [w0, rule.q - w0] + [rule.q] * t, strict=False
            )
            due = sum(reward * share(t - since - int(np.sum(free > since))) for since, reward in rewards)
            level = due if name == "LORD" else min(lam, (tau - lam) * due)
        levels.append(level)
    return np.array(levels)


def literal_batches(rule, pvalues, share):
    """The level and the decision of each test, with every p-value set to 0 in turn."""
    lam = getattr(rule, "lam", None)

    def rejects(p, level):
        nulls = len(p) if lam is None else (1 + np.sum(p > lam)) / (1 - lam)
        passing = np.sort(p)[np.sort(p) <= level * np.arange(1, len(p) + 1) / nulls]
        return p <= passing.max(initial=-1)

    past, levels, rejected = [], [], []
    for t, p in enumerate(np.split(pvalues, range(rule.size, len(pvalues), rule.size)), 1):
        total = sum(rejected)
        spent = sum(paid * most / (most + total - own) for paid, most, own in past)
        level = (rule.q * sum(map(share, range(1, t + 1))) - spent) * (len(p) + total) / len(p)
        most = max(rejects(np.where(np.arange(len(p)) == k, 0, p), level).sum() for k in range(len(p)))
        past.append((level * (lam is None or p.max() > lam), most, rejects(p, level).sum()))
        levels += [level] * len(p)
        rejected += rejects(p, level).tolist()
    return levels, rejected


@pytest.mark.parametrize(
    ("name", "rule"),
    {
        "lord_async": jf.LORD(finish=R["finish"]),
        "saffron_async": jf.SAFFRON(finish=R["finish"]),
        "lord_lag5": jf.LORD(lag=5),
        "saffron_lag5": jf.SAFFRON(lag=5),
        "batch_bh_q": jf.BatchBH(0.05, 25),
        "batch_storey_q": jf.BatchStoreyBH(0.05, 25),
        "addis_spending": jf.ADDISSpending(),
        "online_fallback": jf.OnlineFallback(),
    }.items(),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_levels_are_those_of_onlinefdr(name, rule):
    found = jf.apply(rule, R["p"])
    np.testing.assert_allclose(found.levels, R[name], rtol=1e-8)
    expected = R.get(name.replace("_q", "_rejected")) if "batch" in name else np.less_equal(R["p"], R[name])
    np.testing.assert_array_equal(found.rejected, expected)


STEPS = [0.1] * 3 + [0.01] * 70
BUMPY = (TESTS % 4 / 400).tolist()
DELAYED = [
    (jf.ADDIS(0.1, finish=FINISH), FINISH, power),
    (jf.ADDIS(0.1, lag=3, gamma=harmonic), TESTS + 3, harmonic),
    (jf.SAFFRON(0.1, lag=2, finish=FINISH, gamma=STEPS), np.maximum(FINISH, TESTS + 2), listed(STEPS)),
    (jf.SAFFRON(0.1, lag=1, gamma=STEPS), TESTS + 1, listed(STEPS)),
    (jf.LORD(0.1, gamma=logarithmic), TESTS, logarithmic),
    (jf.LOND(0.1, lag=(TESTS - 1) % 10, gamma=BUMPY), -(-TESTS // 10) * 10, listed(BUMPY)),
    (jf.OnlineFallback(0.3, finish=FINISH), FINISH, logarithmic),
    (jf.ADDISSpending(0.3, lag=4, gamma=harmonic), TESTS + 4, harmonic),
    (jf.AlphaInvesting(jf.Geometric(0.05), lag=6), TESTS + 6, None),
]


@pytest.mark.parametrize(("rule", "ends", "share"), DELAYED, ids=range(len(DELAYED)))
def test_delays_and_shares_match_the_sums_over_the_past(rule, ends, share):
    expected = literal_levels(rule, PVALUES, ends, share)
    assert np.sum(expected >= PVALUES) > 5
    np.testing.assert_allclose(jf.apply(rule, PVALUES).levels, expected, rtol=2e-8)
    stream = jf.LiveStream(rule)
    for p, level in zip(PVALUES, expected, strict=True):
        assert stream.level == pytest.approx(level, rel=2e-8)
        assert stream.test(p) == (p <= level)


def test_a_missing_test_keeps_its_row_in_the_calendar():
    missing = np.isin(TESTS, [1, 40, 41, 150])
    ends = np.append(np.cumsum(~missing), 10**6)[np.minimum(FINISH, N + 1) - 1][~missing]
    rule, pvalues = jf.ADDIS(0.1, finish=FINISH), np.where(missing, np.nan, PVALUES)
    with jax.enable_x64(True):
        traced = jax.jit(lambda p: jf.apply(rule, p).levels)(pvalues)
    for levels in (jf.apply(rule, pvalues).levels, np.asarray(traced)):
        np.testing.assert_allclose(
            levels[~missing], literal_levels(rule, PVALUES[~missing], ends, power), 2e-8
        )
        assert np.isnan(levels[missing]).all()


@pytest.mark.parametrize(
    ("rule", "share"),
    [(jf.BatchBH(0.1, 7, gamma=BUMPY), listed(BUMPY)), (jf.BatchStoreyBH(0.2, 3, lam=0.3), power)],
)
def test_batches_match_their_definition(rule, share):
    levels, rejected = literal_batches(rule, PVALUES, share)
    gapped = np.insert(PVALUES, [0, 50], np.nan)
    with jax.enable_x64(True):
        traced = jax.device_get(jax.jit(lambda p: jf.apply(rule, p))(gapped))
    for found in (jf.apply(rule, gapped), traced):
        np.testing.assert_allclose(np.delete(found.levels, [0, 51]), levels, rtol=1e-9, atol=1e-15)
        np.testing.assert_array_equal(np.delete(found.rejected, [0, 51]), rejected)
    stream = jf.LiveStream(rule)
    live = [stream.test_batch([None, *PVALUES[k : k + rule.size]])[1:] for k in range(0, N, rule.size)]
    np.testing.assert_array_equal(np.concatenate(live), rejected)
    assert (stream.tests, stream.rejections) == (N, sum(rejected))


@pytest.mark.slow
def test_simulation_and_curves_make_the_decisions_of_apply():
    model, count = jf.Spikes(N, 50, 3.0), 6
    rules = [DELAYED[0][0], jf.ADDIS(0.2, finish=FINISH), DELAYED[1][0], jf.BatchStoreyBH(0.1, 30)]
    replicates = [jf.replicate(model, index) for index in range(count)]
    result = jf.simulate(model, rules, count, controls=False)
    curves = jf.curves(model, rules[2:], count, points=4)
    for rule in rules:
        rejected = np.array([jf.apply(rule, each.pvalues).rejected for each in replicates])
        assert result.get("rejections", rule).estimate == pytest.approx(rejected.sum(1).mean())
        signals = ~np.array([each.is_null for each in replicates])
        for time in (100, N) if rule in rules[2:] else ():
            decided = 90 if time == 100 and rule is rules[3] else time
            power_so_far = (rejected & signals)[:, :decided].sum() / signals[:, :time].sum()
            assert curves.get("power", rule, time).estimate == pytest.approx(power_so_far)


@pytest.mark.slow
def test_a_lag_restores_control_under_local_dependence():
    model = jf.Spikes(400, 0, 0, noise=jf.Blocks(20, 0.9))
    rules = [jf.ADDISSpending(0.2, lag=19), jf.OnlineFallback(0.2), jf.ADDIS(0.2, lag=19)]
    result = jf.simulate(model, rules, 20_000)
    for rule, metric in zip(rules, ("fwer", "fwer", "mfdr"), strict=True):
        assert result.get(metric, rule).estimate <= 0.2 + 4 * result.get(metric, rule).stderr


@pytest.mark.slow
def test_a_few_long_streams_match_a_plain_loop():
    model, rule = jf.TwoPoint(20_000, 0.05, 3.0), jf.OnlineFallback(0.2)
    found = jf.simulate(model, rule, 3, controls=False).get("rejections")
    counts = [jf.apply(rule, jf.replicate(model, index).pvalues).rejected.sum() for index in range(3)]
    assert found.estimate == pytest.approx(np.mean(counts))
    assert_mean_near(jf.simulate(model, rule, 64).get("rejections"), counts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("LORD(gamma=[0.6, 0.5])", "sum to at most 1, but it passes 1 at share 2"),
        ("BatchBH(0.1, 5, gamma=slow)", "passes 1 at share 12,367"),
        ("LOND(gamma=[0.5, -0.1])", "share 2 is negative"),
        ("OnlineFallback(gamma=[0.5, nan])", "not a number"),
        ("SAFFRON(gamma=[0.1, 0.2])", "must not increase.* at share 2"),
        ("ADDISSpending(gamma=[0.1, 0, 0.1])", "must not increase"),
        ("LORD(gamma=[0, 0])", "a share above 0"),
        ("LORD(gamma=0.5)", "flat list"),
        ("LORD(gamma=broken)", "gamma raised ZeroDivisionError"),
        ("LORD(lag=-1)", "lag must be a whole number"),
        ("LORD(lag=[0, 1.5])", r"lag\[1\] must be a whole number"),
        ("LORD(finish=[0, 1])", "before it starts; tests count from 1"),
        ("LORD(finish=[1, 2], lag=[0])", "of one length"),
        ("LORD(finish=[2, 2])", "covers 2 tests, but there are 3"),
        ("ADDISSpending(lam=0.6)", "below tau"),
        ("BatchBH(0.1)", "size must be"),
    ],
)
def test_a_bad_setting_names_the_cause(text, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.apply(parse(text, {"slow": lambda j: 0.1 / j, "broken": lambda j: 1 / 0}), [0.1, 0.2, 0.3])


def test_streams_too_long_for_a_gamma_are_refused():
    with pytest.raises(jf.InputError, match="evaluated for 1,000,000 shares"):
        jf.simulate(jf.Spikes(10**7, 1, 3), jf.LOND(gamma=harmonic))
    with pytest.raises(jf.InputError, match="does not fall smoothly"):
        jf.simulate(jf.Spikes(10**6, 1, 3), jf.LORD(gamma=lambda j: np.minimum(0.01, harmonic(j))))


def test_two_functions_of_one_name_print_apart():
    """A study finds its saved cells by what they print."""
    first, second = (jf.LOND(gamma=lambda j, c=c: c * harmonic(j)) for c in (1, 0.5))
    assert repr(first) != repr(second) and repr(jf.LOND(lag=0)) == "LOND(q=0.05)"
