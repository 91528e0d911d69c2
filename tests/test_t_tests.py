import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from jaxfdr.numerics import student
from tests.helpers import REFERENCE, UNIVERSAL, assert_mean_near, assert_near, invest, universal_level

pytestmark = pytest.mark.accuracy
EFFECTS = np.array([0, 0, 0, 0, 0, 0, 1.5, -2.0])
LAGS = abs(np.subtract.outer(range(8), range(8)))
LOADINGS = np.linspace(-0.9, 0.95, 8)


@pytest.mark.parametrize("case", REFERENCE["t_tests"], ids=lambda case: case["model"])
def test_reference_values(case):
    figures = case["estimate_and_stderr"]
    result = jf.simulate(parse(case["model"]), list(map(parse, figures)), 30_000, metrics="fnr")
    for procedure, metrics in figures.items():
        for name, figure in metrics.items():
            assert_near(result.get(name, procedure), *figure)


@pytest.mark.parametrize("df", [1, 2, 5, 30, 1e4, 1e9])
def test_the_series_are_scipys_laws(df):
    normal = np.linspace(-8, 8, 321, dtype=np.float32)
    tail = stats.norm.sf(abs(normal.astype(float)))
    truth = np.where(normal < 0, stats.chi2.ppf(tail, df), stats.chi2.isf(tail, df))
    np.testing.assert_allclose(student.chi_square(student.chi_square_series(df), normal), truth, 1e-4)
    t = np.geomspace(1e-4, 30 if df > 30 else 1e6, 300, dtype=np.float32)
    truth = stats.norm.isf(stats.t.sf(t.astype(float), df))
    np.testing.assert_allclose(jf.StudentLaw(df).z_scores(jnp.asarray(-t)), -truth, 1e-5)


@pytest.mark.parametrize(
    ("kind", "noise", "correlation"),
    [
        (jf.OneSample, jf.Blocks(3, 0.9), 0.9 * np.equal.outer(np.arange(8) // 3, np.arange(8) // 3)),
        (jf.TwoSample, jf.Equicorrelated(0.8), np.full((8, 8), 0.8)),
        (jf.TwoSample, jf.AR1(-0.9), (-0.9) ** LAGS),
        (jf.OneSample, jf.Factor(LOADINGS), np.outer(LOADINGS, LOADINGS)),
    ],
)
def test_the_joint_law_is_that_of_the_observations(kind, noise, correlation):
    rng, covariance = np.random.default_rng(0), np.where(LAGS == 0, 1, correlation)
    first, second = rng.multivariate_normal(np.zeros(8), covariance, (2, 3, 100_000))
    tests = (
        stats.ttest_ind(first + EFFECTS, second)
        if kind is jf.TwoSample
        else stats.ttest_1samp(first + EFFECTS, 0)
    )
    model = kind(jf.Means(EFFECTS, noise=noise), samples=3)
    result = jf.simulate(model, [jf.Uncorrected(0.05), UNIVERSAL], metrics=["kfwer(3)", "all_power"])
    for index, rejected in enumerate([tests.pvalue <= 0.05, invest(tests.pvalue, universal_level, 0.5, 0.5)]):
        false = rejected[:, :6].sum(1)
        for name, samples in {
            "fwer": false > 0,
            "kfwer(3)": false > 2,
            "all_power": rejected[:, 6:].all(1),
        }.items():
            assert_mean_near(result.get(name, index), samples)


def test_independent_t_tests_cost_nothing_for_their_nulls():
    model = jf.TwoSample(jf.Spikes(10**9, 20, 3.0), samples=20)
    result, cutoff = jf.simulate(model, jf.Bonferroni(0.1), 20_000), stats.t.isf(0.05e-9, 38)
    assert_near(result.get("power"), stats.nct.sf(cutoff, 38, 3 * 10**0.5))
    assert_near(result.get("fwer"), 1 - np.exp(-0.1))


def test_a_null_law_that_does_not_add_up_is_refused():
    class Folded(jf.NullLaw):
        sf = cdf = lambda self, statistics: jnp.exp(-abs(statistics))

    class Tests(jf.EvidenceModel):
        n: int
        null_law = Folded()

        def observe(self, draws, state):
            return jf.Evidence(draws.normal(), jnp.zeros(())), state

    with pytest.raises(jf.InputError, match=r"Folded\.cdf must rise"):
        jf.simulate(Tests(5), jf.BH())
