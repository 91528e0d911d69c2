"""Each procedure against its literal definition, statsmodels, and the theorems about it."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import interpolate, optimize, stats
from statsmodels.stats.multitest import multipletests, multitest_methods_names

import jaxfdr as jf
from jaxfdr.core.text import parse
from jaxfdr.procedures import gamma
from jaxfdr.procedures import memory as recall
from tests.helpers import REFERENCE, assert_near, invest, universal_level


def mixed_z(seed, n=None):
    rng = np.random.default_rng(seed)
    n = n or int(rng.integers(1, 400))
    return rng.normal(size=n) + rng.normal(0, 4, n) * (rng.random(n) < rng.random() ** 2)


def two_sided(z):
    return 2 * stats.norm.sf(abs(z))


@pytest.mark.accuracy
@pytest.mark.parametrize("case", REFERENCE["battery_simulated"], ids=lambda case: case["model"])
def test_simulated_reference(case):
    expected = case["estimate_and_stderr"]
    result = jf.simulate(parse(case["model"]), list(map(parse, expected)), 200_000)
    for procedure, figures in expected.items():
        for metric, (estimate, stderr) in figures.items():
            assert_near(result.get(metric, procedure), estimate, stderr)


STATSMODELS = {
    "b": jf.Bonferroni,
    "s": jf.Sidak,
    "h": jf.Holm,
    "hs": jf.HolmSidak,
    "sh": jf.Hochberg,
    "ho": jf.Hommel,
    "fdr_bh": jf.BH,
    "fdr_by": jf.BY,
    "fdr_tsbh": partial(jf.TwoStageBH, safe=False),
    "fdr_tsbky": jf.TwoStageBH,
    "fdr_gbs": jf.GBS,
    "lfdr": jf.SupportLine,
}


@pytest.mark.parametrize("method", multitest_methods_names)
def test_statsmodels_agrees(method, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels calls it, and it is slow in a large process
    for seed in range(60):
        # A Battery compiles for each length. An irrational rate ties with no rounded p-value.
        pvalues, rate = two_sided(mixed_z(seed, 90 if method == "lfdr" else None)), (0.5 + seed) / 20 / np.pi
        if seed % 3 == 1:
            pvalues = np.random.default_rng(seed).choice(pvalues, len(pvalues))
        elif seed % 3 == 2:  # with zeros, ones and many ties; statsmodels' lfdr cannot take a zero
            pvalues = pvalues.round(2 + seed % 2).clip(min=1e-9 * (method == "lfdr"))
        with np.errstate(divide="ignore"):
            rejected, adjusted, *_ = multipletests(pvalues, rate, method)
        ours = jf.apply(STATSMODELS[method](rate), pvalues)
        np.testing.assert_array_equal(ours.rejected, rejected)
        np.testing.assert_allclose(ours.adjusted, adjusted, rtol=1e-12)


PENALTIES = {
    "PenalizedFDR(0.4)": lambda k, n: np.cumsum(stats.norm.isf(0.2 * k / n) ** 2),
    "FosterStine()": lambda k, n: np.cumsum(2 * np.log(n / k)),
    "TibshiraniKnight()": lambda k, n: np.cumsum(4 * np.log(n / k)),
    "BirgeMassart()": lambda k, n: np.where(k * np.log(n) <= n, 2 * k * np.log(n / k), np.inf),
    "BirgeMassart(largest=200)": lambda k, n: np.where(k <= 200, 2 * k * np.log(n / k), np.inf),
    "BIC()": lambda k, n: k * np.log(n),
}


@pytest.mark.parametrize("text", PENALTIES)
def test_penalised_rules_minimise(text):
    procedure = parse(text)
    for seed in range(150):
        z = mixed_z(seed) * (1 + seed % 5 / 8)
        gains = np.cumsum(np.sort(z**2)[::-1]) - PENALTIES[text](np.arange(1, len(z) + 1), len(z))
        assert jf.apply(procedure, z=z).rejected.sum() == np.append(0, gains).argmax()


def test_penalised_lies_between_step_down_and_step_up(x64):
    z = np.stack([mixed_z(seed, 100) for seed in range(2000)])
    down, penalised, up = (
        jax.jit(jax.vmap(lambda row, kind=kind: jf.apply(kind(0.5), z=row).rejected.sum()))(z)
        for kind in (jf.StepDown, jf.PenalizedFDR, jf.BH)
    )
    assert np.all((down <= penalised) & (penalised <= up))
    assert np.any((down < penalised) & (penalised < up))


@pytest.mark.parametrize(("n", "prob"), [(260, 0), (260, 0.2), (700, 0.04), (3000, 0.02)])
@pytest.mark.slow
def test_the_tail_bound_serves_every_selector(n, prob):
    procedures = [
        jf.StepDown(0.6),
        jf.Hochberg(0.9),
        jf.BY(0.9, sides=1),
        jf.FosterStine(),
        jf.BirgeMassart(),
    ]
    model = jf.TwoPoint(n, prob, 2.5)
    dense = jf.simulate(model, procedures, 20_000, seed=1, method="dense")
    for index, procedure in enumerate(procedures):
        other = dense.get("rejections", index)
        assert_near(jf.simulate(model, procedure, 20_000).get("rejections"), other.estimate, other.stderr)


@pytest.mark.parametrize("sides", [1, 2])
def test_bh_has_fdr_q_times_the_null_share(sides):
    result = jf.simulate(jf.Spikes(200, 50, 2.0), jf.BH(0.3, sides=sides), 400_000)
    assert_near(result.get("fdr"), 0.3 * 150 / 200)


@pytest.mark.parametrize(
    "model", [jf.TwoPoint(300, 0, 0), jf.TwoPoint(300, 0.05, 6), jf.TwoPoint(300, 0.3, 2)], ids=repr
)
def test_error_rates_are_controlled(model):
    investing = [jf.AlphaInvesting(rule, 0.4, 0.2) for rule in (jf.Universal(), jf.Geometric(0.05))]
    investing.append(jf.AlphaInvesting2008(0.4, 0.2))
    result = jf.simulate(model, investing, 20_000, eta=2)
    assert all(
        result.get("mfdr", each).estimate <= 0.2 + 4 * result.get("mfdr", each).stderr for each in investing
    )
    others = [jf.LOND(0.2), jf.LORD(0.2), jf.SAFFRON(0.2), jf.ADDIS(0.2), jf.Storey(0.2)]
    result = jf.simulate(model, others, 20_000)
    assert all(
        result.get("fdr", each).estimate <= 0.2 + 4 * result.get("fdr", each).stderr for each in others
    )


def literal_levels(pvalues, shares, q, w0, lam, tau):
    """Sums over all past rejections, as the papers do. LORD has lam = None."""
    levels, rewards, clock = [], [(0, w0)], 0
    for p in pvalues:
        total = sum(reward * shares(clock - since + 1.0) for since, reward in rewards)
        levels.append(total if lam is None else min(lam, (tau - lam) * total))
        clock += lam is None or lam < p <= tau
        if p <= levels[-1]:
            rewards.append((clock, q - w0 if len(rewards) == 1 else q))
    return levels


def test_online_rules_match_their_sums():
    pvalues = two_sided(mixed_z(4, 600))

    def lord(j):
        return 0.07720838 * np.log(max(j, 2)) / (j * np.exp(np.sqrt(np.log(j))))

    def saffron(j):
        return 0.4374901658 / j**1.6

    for procedure, setting in (
        (jf.LORD(0.1), (lord, 0.1, 0.01, None, 1)),
        (jf.SAFFRON(0.1), (saffron, 0.1, 0.05, 0.5, 1)),
        (jf.ADDIS(0.1, w0=0.02), (saffron, 0.1, 0.02, 0.25, 0.5)),
    ):
        np.testing.assert_allclose(
            jf.apply(procedure, pvalues).levels, literal_levels(pvalues, *setting), rtol=1e-8
        )
    lond = jf.apply(jf.LOND(0.1), pvalues)
    expected = (
        0.1 * np.array([lord(j + 1) for j in range(600)]) * (1 + np.cumsum(lond.rejected) - lond.rejected)
    )
    np.testing.assert_allclose(lond.levels, expected, rtol=1e-12)


@pytest.mark.parametrize("shares", [gamma.logarithmic_shares, gamma.power_shares])
@pytest.mark.parametrize(
    "memory", [*recall.SHORT_MEMORIES, recall.LONG_MEMORY], ids=lambda each: each.horizon
)
def test_the_exponential_form_holds_between_the_fitted_lags(shares, memory):
    weights = recall.exponential_weights(shares, memory)
    lags = np.unique(np.geomspace(2, memory.horizon, 7777).round())
    fitted = np.exp(-np.outer(lags - 1, memory.rates)) @ weights[:-1]
    np.testing.assert_allclose(fitted, shares(lags), rtol=3e-9 if memory.horizon == 10**9 else 5e-8)


def test_investing_rules_match_plain_loops():
    pvalues = two_sided(mixed_z(4, 300))
    expected = invest(pvalues[None], universal_level, 0.5, 0.4)[0]
    np.testing.assert_array_equal(jf.apply(jf.AlphaInvesting(w0=0.5, omega=0.4), pvalues).rejected, expected)
    wealth, last, levels = 0.3, 0, []
    for test, p in enumerate(pvalues, 1):
        levels.append(level := min(wealth / (1 + test - last), wealth / (1 + wealth)))
        wealth, last = (wealth + 0.2, test) if p <= level else (max(0, wealth - level / (1 - level)), last)
    np.testing.assert_allclose(jf.apply(jf.AlphaInvesting2008(0.3, 0.2), pvalues).levels, levels, atol=1e-12)


@pytest.mark.parametrize("permutations", [20, 1000, 2**50])
def test_pi0_and_qvalues(permutations):
    pvalues = two_sided(np.random.default_rng(0).normal(2.5 * (np.arange(2000) < 500)))
    pvalues = np.maximum(np.floor(pvalues * permutations), 1) / permutations
    assert jf.pi0(pvalues, 0.4) == pytest.approx(np.mean(pvalues >= 0.4) / 0.6)
    grid = np.arange(1, 20) / 20

    def smooth(values, penalty):
        return interpolate.make_smoothing_spline(grid, values, lam=penalty)(grid)

    penalty = optimize.brentq(lambda x: np.trace([smooth(unit, x) for unit in np.eye(19)]) - 3, 1e-4, 10)
    share = smooth(np.mean(pvalues[:, None] >= grid, 0) / (1 - grid), penalty)[-1]
    assert jf.pi0(pvalues, "smoother") == pytest.approx(share, rel=1e-7)
    np.testing.assert_allclose(jf.qvalues(pvalues), share * stats.false_discovery_control(pvalues), rtol=1e-7)
    assert jf.pi0(pvalues.astype(np.float32), "smoother") == pytest.approx(share, rel=1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("lam", [0.5, 0.33, 0.7])
def test_pvalues_that_tie_with_lam_count_as_null(lam, dtype):
    pvalues = np.repeat([0.045, lam, 0.9], [75, 15, 10]).astype(dtype)
    assert jf.pi0(pvalues, lam) == pytest.approx(0.25 / (1 - lam))
    for safe in (False, True):
        procedure, share = jf.Storey(0.02, lam=lam, safe=safe), (25 + safe) / 100 / (1 - lam)
        for found in (jf.apply(procedure, pvalues), jax.jit(partial(jf.apply, procedure))(pvalues)):
            assert found.details["pi0"] == pytest.approx(share)
            assert found.adjusted[0] == pytest.approx(share * 0.06, rel=1e-3)
            assert not found.rejected.any()  # without the ties, π0 is low enough to reject 75


def test_a_z_score_of_zero_ties_with_lam_on_one_side():
    z = np.repeat([3.0, 0, -1], [50, 30, 20])
    found = jf.apply(jf.Storey(0.002, safe=False, sides=1), z=z)
    assert found.details["pi0"] == 1 and not found.rejected.any()


def test_storey_keeps_its_fdr_with_permutation_pvalues(x64):
    pvalues = np.random.default_rng(0).integers(1, 11, (20_000, 30)) / 10
    pvalues[:, :15] = 0.1
    rejected = np.asarray(jax.jit(jax.vmap(lambda p: jf.apply(jf.Storey(0.2), p).rejected))(pvalues))
    shares = rejected[:, 15:].sum(1) / np.maximum(rejected.sum(1), 1)
    assert 0 < shares.mean() < 0.2 + 4 * stats.sem(shares)


@pytest.mark.parametrize("lam", [0.5, "smoother"])
@pytest.mark.parametrize(
    "pvalues", [[0.01, 0.02, 0.3, 0.97], np.linspace(0.001, 0.4, 200)], ids=["four", "low"]
)
def test_pi0_is_conservative_without_evidence(pvalues, lam):
    assert jf.pi0(pvalues, lam) == jf.apply(jf.Storey(lam=lam), pvalues).details["pi0"] == 1


def test_weighted_bh_is_bh_on_scaled_pvalues():
    pvalues, weights = two_sided(mixed_z(4, 300)), np.random.default_rng(0).uniform(1, 9, 300)
    scaled = pvalues * weights.mean() / weights
    np.testing.assert_allclose(
        jf.apply(jf.WeightedBH(0.1, weights), pvalues).adjusted, multipletests(scaled, method="fdr_bh")[1]
    )


def test_local_fdr_is_the_posterior():
    rng = np.random.default_rng(0)
    z = rng.normal(3.0 * (rng.random(50_000) < 0.1))
    posterior = 1 / (1 + stats.norm.pdf(z - 3) / stats.norm.pdf(z) / 9)
    known = jf.apply(jf.LocalFDR(model=jf.TwoPoint(50_000, 0.1, 3)), z=z)
    np.testing.assert_allclose(known.details["local_fdr"], posterior, rtol=1e-9)
    assert np.abs(jf.apply(jf.LocalFDR(), z=z).adjusted - posterior).mean() < 0.02
    shifted = jf.apply(
        jf.LocalFDR(null="empirical"), z=0.3 + 1.4 * rng.normal(5.0 * (np.arange(50_000) < 1000))
    )
    found = [shifted.details[name] for name in ("null_mean", "null_sd", "pi0")]
    np.testing.assert_allclose(found, [0.3, 1.4, 0.98], atol=0.06)


EMPIRICAL = jf.LocalFDR(null="empirical")


def normal_scores(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def groups(*sizes_and_means):
    return np.concatenate([mean + normal_scores(size) for size, mean in sizes_and_means])


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        (2 * normal_scores(150), "fewer than 200"),
        (np.append(normal_scores(150), np.full(150, np.nan)), "fewer than 200"),
        (groups((15, 0), (285, 5)), "most tests look like signals"),
        (groups((60, 0), (240, -3)), "most tests look like signals"),
        (groups((60, 0), (120, 3), (120, -3)), "bell-shaped"),
        (groups((120, 0), (90, 4), (90, -4)), "bell-shaped"),
        (np.append(normal_scores(260), np.zeros(40)), "tied"),
        (normal_scores(300).round(), "tied"),
        (np.ones(300), "tied"),
    ],
)
def test_an_unsound_empirical_null_is_refused(z, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.apply(EMPIRICAL, z=z)


def test_a_traced_empirical_null_is_refused_too():
    count = jax.jit(jax.vmap(lambda z: jf.apply(EMPIRICAL, z=z).rejected.sum()))
    sound = groups((270, 0), (30, 5))
    assert count(np.stack([sound, sound])).tolist() == [jf.apply(EMPIRICAL, z=sound).rejected.sum()] * 2
    with pytest.raises(Exception, match="most tests look like signals"):
        count(np.stack([sound, sound + 5])).block_until_ready()
    with pytest.raises(jf.InputError, match="fewer than 200"):
        count(sound[None, :150])


@pytest.mark.parametrize(
    ("z", "null"),
    [
        (2 * normal_scores(300), [0, 2, 1]),
        (groups((240, 0), (60, 4.5)), [0, 1, 0.8]),
        (normal_scores(20_000).round(1), [0, 1, 1]),
        (np.round(4 * normal_scores(20_000)) / 4, [0, 1, 1]),
    ],
)
def test_the_empirical_null_withstands_signals_and_rounding(z, null):
    found = jf.apply(EMPIRICAL, z=z).details
    np.testing.assert_allclose([found["null_mean"], found["null_sd"], found["pi0"]], null, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("height", [0, 3, 4])
def test_ordinary_data_are_not_refused(height, x64):
    rng = np.random.default_rng(0)
    refusals = jax.jit(jax.vmap(lambda z: EMPIRICAL.refusals(jf.Tests(z, z))))
    for _ in range(20):
        z = rng.normal(height * (rng.random((5000, 200)) < 0.2))
        assert not any(each.any() for each in refusals(z).values())


def test_degenerate_replicates_leave_no_nan():
    # With rho = 1 every null of a replicate has the same z, so no spread or density can be fitted.
    model = jf.Spikes(300, 3, 1e6, noise=jf.Equicorrelated(1))
    procedures = [jf.LocalFDR(), jf.Storey(lam="smoother"), jf.BirgeMassart()]
    assert np.isfinite([row[3:7] for row in jf.simulate(model, procedures, 500).rows]).all()


def test_storey_keeps_its_fdr_with_few_tests():
    row = jf.simulate(jf.Spikes(20, 0, 0), jf.Storey(0.05), 1e6).get("fdr")
    assert row.estimate < 0.05 + 4 * row.stderr


@pytest.mark.parametrize("method", STATSMODELS)
def test_a_name_from_statsmodels_points_to_the_same_procedure(method):
    with pytest.raises(jf.InputError, match="use the procedure") as refusal:
        jf.apply(method, [0.1])
    assert repr(parse(str(refusal.value).rpartition("procedure ")[2][:-1])) == repr(STATSMODELS[method](0.05))
