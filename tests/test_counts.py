"""The counts path, and the samplers under it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxfdr as jf
from jaxfdr.core.metrics import Scoring
from jaxfdr.core.text import parse
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo import layout
from jaxfdr.numerics import gaussian, noncentral
from jaxfdr.numerics.binomial import binomial
from jaxfdr.numerics.draws import Draws, key_for
from tests.helpers import REFERENCE, assert_near

pytestmark = pytest.mark.accuracy
DRAWS = 1 << 18
THREE = jf.Groups([300, 40, 20], [0, 2.5, -3.5], [0.5, 0.7, -0.3])


class Rooted(jf.StepDownRule):
    def level(self, k, n):
        return 0.05 * jnp.sqrt(k / n)


@jax.jit
def sample(trials, successes, failures):
    draws = Draws(jnp.asarray(key_for(0, 0)), jnp.arange(DRAWS, dtype=jnp.uint32), jnp.int64(0), 1)
    return binomial(draws.uniform, *(jnp.full((1, DRAWS), each) for each in (trials, successes, failures)))[0]


@pytest.mark.parametrize("trials", [1, 2, 19, 20, 21, 100, 1e4, 1e7, 1e11, 1e15])
def test_the_binomial_fits_scipys(x64, trials):
    for chance in {
        1e-18,
        1e-15,
        1e-9,
        1e-4,
        0.03,
        0.3,
        0.5,
        *(min(0.5, mean / trials) for mean in (1, 9.99, 10, 30)),
    }:
        found = np.asarray(sample(1.0 * trials, chance, 1 - chance))
        assert ((found >= 0) & (found <= trials) & (found % 1 == 0)).all()
        spread = (trials * chance * (1 - chance)) ** 0.5
        edges = np.unique(np.floor(trials * chance + max(spread, 2) * np.linspace(-4.2, 4.2, 60)))
        expected = DRAWS * np.diff(stats.binom.cdf(edges, trials, chance), prepend=0, append=1)
        seen = np.bincount(np.searchsorted(edges, found), minlength=len(expected))
        assert not seen[expected < 1e-4].any()
        common = expected > 2
        misfit = ((seen - expected)[common] ** 2 / expected[common]).sum()
        assert stats.chi2.sf(misfit, common.sum()) > 1e-5, chance
        if spread > 5:  # the last digits must be as random as the first
            assert stats.chisquare(np.bincount((found % 4).astype(int))).pvalue > 1e-5
        if chance < 0.5:
            np.testing.assert_array_equal(sample(1.0 * trials, 1 - chance, chance), trials - found)


@pytest.mark.parametrize(("trials", "chance"), [(25, 0.4), (1e15, 2e-14), (1e15, 0.3)])
def test_the_binomial_accepts_by_the_true_masses_far_out(x64, trials, chance):
    """With a second uniform of 10^-12, it accepts until the mass falls to that share of the hat."""
    grid = (np.arange(DRAWS) + 0.5)[None] / DRAWS

    def uniform(channel):
        return jnp.where(channel == 1, grid, jnp.where(channel == 3, 0.5, 1e-12))

    found = binomial(uniform, *(jnp.full(grid.shape, each, float) for each in (trials, chance, 1 - chance)))
    law = stats.binom(trials, chance)
    ends = law.pmf([found.min(), found.max()]) / law.pmf(round(trials * chance))
    assert found.min() == 0 or 1e-16 < ends[0] < 1e-12
    assert found.max() == trials or 1e-16 < ends[1] < 1e-12


def test_precise_tails_and_cutoffs(x64):
    z, levels = np.linspace(0, 37, 999), np.append(np.geomspace(1e-300, 0.5, 999), [0.7, 1 - 1e-9])
    np.testing.assert_allclose(gaussian.precise_tail(jnp.asarray(z)), special.ndtr(-z), 1e-12)
    for sides in (1, 2):
        found = gaussian.precise_cutoff(jnp.asarray(levels), sides)
        np.testing.assert_allclose(found, -special.ndtri(levels / sides), 1e-13, 1e-13)


@pytest.mark.parametrize(("df", "shift"), [(1, 2.0), (2, -30.0), (8, 4.0), (100, 0.1), (2e9, 5.0)])
def test_noncentral_tails_are_those_of_an_integral(x64, df, shift):
    z = np.array([-7.01, -3.3, -0.2, 0.51, 2.22, 5.1, 9.7])
    found = noncentral.probit(jnp.asarray(noncentral.probit_table(df, shift)[None]), jnp.asarray(z))[0]
    normals = np.linspace(-12, 12, 20_001)
    tails = special.ndtr(-abs(normals))
    scales = np.sqrt(np.where(normals < 0, stats.chi2.ppf(tails, df), stats.chi2.isf(tails, df)) / df)
    t = np.sign(z) * stats.t.isf(special.ndtr(-abs(z)), df)
    sign = np.sign(found)[:, None]
    truth = integrate.trapezoid(
        special.ndtr(sign * (shift - t[:, None] * scales)) * stats.norm.pdf(normals), normals
    )
    np.testing.assert_allclose(special.ndtr(-abs(found)), truth, 1e-6, 1e-24)


@pytest.mark.parametrize("case", REFERENCE["by_counts"], ids=lambda case: case["model"])
def test_reference_values(case):
    result = jf.simulate(parse(case["model"]), jf.BH(0.1), 200_000, method="counts")
    for name, figure in case["estimate_and_stderr"]["BH(q=0.1)"].items():
        assert_near(result.get(name), *figure)


def random_model(rng, kind):
    sizes, means = rng.integers(0, [120, 25, 25]) + 7, np.array([0, 2.5, -3]) * rng.uniform(0.5, 1.3, 3)
    return [
        lambda: jf.Groups(sizes, 2 * means, sigma=2),
        lambda: jf.Groups(sizes, means, rng.uniform(-1, 1, 3)),
        lambda: jf.Groups(sizes, means, rng.uniform(-0.7, 0.7, (3, 2))),
        lambda: jf.Groups(sizes, means * [1, 0, 1], [0.3, -0.8, 1]),
        lambda: jf.Prior(sizes.sum(), means, sizes / sizes.sum(), noise=jf.Equicorrelated(rng.random())),
        lambda: jf.TwoSample(jf.Groups(sizes, means), samples=rng.integers(2, 6)),
    ][kind]()


def assert_paths_agree(model, procedures, replicates=20_000):
    metrics = ["fnr", "fdx(0.2)"]
    counted, dense = (
        jf.simulate(model, procedures, replicates, method=each, metrics=metrics)
        for each in ("counts", "dense")
    )
    for ours, theirs in ((counted, dense), (counted.differences(), dense.differences())):
        for row, other in zip(ours.rows, theirs.rows, strict=True):
            # Half an interval allows for events too rare for a standard error.
            allowed = 2.3 * np.hypot(row.high - row.low, other.high - other.low) / 2
            assert abs(row.estimate - other.estimate) <= allowed + 1e-6 * abs(row.estimate), (row, other)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "procedures"),
    [
        (0, [jf.BirgeMassart(), Rooted(), jf.SoftThreshold(2)]),
        (2, [jf.PenalizedFDR(0.3, sides=1), jf.PenalizedFDR(0.6, sides=1), jf.BH(0.3, sides=1)]),
        (5, [jf.StepDown(0.3), jf.Storey(0.3), jf.TwoStageBH(0.3)]),
    ],
)
def test_every_form_of_rule_agrees_with_the_dense_path(kind, procedures):
    assert_paths_agree(random_model(np.random.default_rng(kind), kind), procedures, 8000)


@pytest.mark.parametrize(
    ("kind", "procedures"),
    [(3, jf.BH(0.3)), (4, jf.Hochberg(0.3, sides=1)), (1, [jf.BY(0.5), jf.SoftThreshold(2)])],
)
@pytest.mark.slow
def test_leaving_one_out_agrees_too(kind, procedures):
    assert_paths_agree(random_model(np.random.default_rng(kind), kind), procedures)


@pytest.mark.slow
def test_procedures_see_the_same_replicate(monkeypatch):
    model, rules = jf.Spikes(1e15, 1e9, 5), [jf.StepDown(0.5), jf.BH(0.5), jf.StepDown(0.5)]
    result = jf.simulate(model, rules, 2000)
    assert result.method == "counts"
    same, more = (result.differences().get("rejections", k) for k in (1, 0))
    assert (same.estimate, same.stderr) == (0, 0)
    assert 0 < more.estimate < 10 < result.get("rejections", 0).stderr
    monkeypatch.setattr(layout, "_KNOTS_A_PASS", 1)  # so the table overflows, and is deepened
    np.testing.assert_allclose(
        [row[3:5] for row in jf.simulate(model, rules, 2000).rows], [row[3:5] for row in result.rows], 1e-7
    )


def test_a_longer_stratified_run_extends_a_shorter_one():
    with jax.enable_x64(True):
        run = Setup.of(THREE, jf.BH(0.1), Scoring(), 1000, "counts")
        parts = (
            next(run.summaries(0, each, jax.devices()))
            for each in (range(777), range(777, 3000), range(3000))
        )
        first, second, whole = parts
    np.testing.assert_allclose(first.merged(second).series, whole.series, 1e-12)


@pytest.mark.parametrize(
    ("model", "procedure", "options", "cause"),
    [
        (jf.Spikes(99, 9, 3, noise=jf.AR1(0.5)), jf.BH(), {}, "common factors"),
        (jf.NormalSlab(99, 0.1, 3, 1), jf.BH(), {}, "groups of like tests"),
        (THREE, jf.LORD(), {}, "unlike LORD"),
        (THREE, jf.BH(), {"loss": 1}, "squared loss"),
        (THREE, jf.BH(), {"metrics": jf.Metric("big", lambda each: each.loss > 9)}, "follow from the counts"),
        (THREE, [jf.BH(), jf.BH(sides=1)], {}, "same sides"),
    ],
)
def test_it_is_refused_where_it_is_not_valid(model, procedure, options, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.simulate(model, procedure, method="counts", **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2], [0]), "as many"),
        (([1.5], [0]), "whole"),
        (([0], [0]), "sum"),
        (([1], [0], [[0.8, 0.8]]), "more than 1"),
    ],
)
def test_groups_are_checked(arguments, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.Groups(*arguments)


def test_groups_are_their_means_and_factor_written_out():
    written = jf.Means(THREE.means.repeat(THREE.sizes), noise=jf.Factor(THREE.loadings.repeat(THREE.sizes)))
    assert repr(parse(repr(THREE))) == repr(THREE)
    for procedure in (jf.LOND(), jf.BH()):
        ours, theirs = (jf.simulate(each, procedure, 500).rows for each in (THREE, written))
        np.testing.assert_allclose([row.estimate for row in ours], [row.estimate for row in theirs], 1e-5)


def test_strata_sharpen_the_dense_path_too():
    model = jf.Spikes(200, 40, 2.5, noise=jf.Equicorrelated(0.5))
    sharp, plain = (
        jf.simulate(model, jf.Uncorrected(0.05), 20_000, method="dense", controls=each)
        for each in (True, False)
    )
    assert_near(sharp.get("false_rejections"), 160 * 0.05)
    assert_near(sharp.get("power"), stats.norm.sf(stats.norm.isf(0.025) + np.array([-2.5, 2.5])).sum())
    assert sharp.get("power").stderr < plain.get("power").stderr / 2


def test_a_small_null_group_keeps_its_part_of_the_fdr():
    model = jf.Groups([1e9, 100, 100], [-30, 0, 50])
    assert_near(
        jf.simulate(model, jf.Uncorrected(0.1, sides=1), 4000).get("fdr"),
        stats.binom(100, 0.1).expect(lambda k: k / (100 + k)),
    )
