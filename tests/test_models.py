"""Models, noises, losses, oracles, quantiles and curves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxfdr as jf
from jaxfdr.montecarlo.dense import ModelRun
from jaxfdr.numerics.draws import Draws, key_for
from tests.helpers import UNIVERSAL, assert_mean_near, assert_near, hard_threshold_risk, invest

N, LANES = 40, 40_000
LOADINGS = np.random.default_rng(0).uniform(-0.7, 0.7, (N, 2))
FACTOR = np.where(np.eye(N), 1, LOADINGS @ LOADINGS.T)
LAGS = abs(np.arange(N)[:, None] - np.arange(N))


def sample(model):
    """Means and noise shaped (N, LANES), drawn across three tiles."""

    def run(draws):
        state, tiles = ModelRun.start(model, draws), []
        for start in (0, 16, 32):
            tile, state = state.next_tile(model, draws.at(start, 16), N)
            tiles.append(jnp.stack(jnp.broadcast_arrays(tile.effects, tile.errors)))
        return jnp.concatenate(tiles, 1)[:, :N]

    with jax.enable_x64(True):
        return np.asarray(
            jax.jit(run)(Draws(key_for(0, 0), jnp.arange(LANES, dtype=jnp.uint32), jnp.int64(0), 16))
        )


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("noise", "covariance"),
    [
        (jf.Equicorrelated(0.3), np.where(LAGS, 0.3, 1)),
        (jf.AR1(-0.8), (-0.8) ** LAGS),
        (jf.Factor(LOADINGS), FACTOR),
        (jf.Covariance(FACTOR), FACTOR),
    ],
    ids=["Equicorrelated", "AR1", "Factor", "Covariance"],
)
def test_noise_has_its_covariance(noise, covariance):
    # Five standard errors, as 820 entries are compared.
    found = np.cov(sample(jf.Spikes(N, 0, 0, noise=noise))[1])
    assert np.all(abs(found - covariance) < 5 * np.sqrt((1 + covariance**2) / LANES))


def test_student_t():
    noise = sample(jf.Spikes(N, 0, 0, noise=jf.StudentT(3.5)))[1]
    assert stats.kstest(noise.ravel(), stats.t(3.5).cdf).pvalue > 1e-4
    assert stats.spearmanr(abs(noise[0]), abs(noise[8])).pvalue > 1e-4


def test_markov_means_are_stationary_with_the_stated_bursts():
    on = sample(jf.MarkovMeans(N, 0.2, 3, burst=5))[0] != 0
    for test in (0, 16, N - 1):
        assert stats.binomtest(on[test].sum(), LANES, 0.2).pvalue > 1e-4
    assert stats.binomtest((on[1:] & on[:-1]).sum(), on[:-1].sum(), 0.8).pvalue > 1e-4


@pytest.mark.parametrize("method", ["tail", "dense"])
def test_normal_slab(method):
    result = jf.simulate(jf.NormalSlab(100, 0.2, 1, 2), jf.HardThreshold(2, sides=1), 100_000, method=method)
    assert_near(result.get("rejections"), 80 * stats.norm.sf(2) + 20 * stats.norm(1, 5**0.5).sf(2))


def test_sigma_rescales_the_risk_alone():
    unit, scaled = (jf.simulate(jf.Spikes(100, 5, 0.5 * s, sigma=s), jf.BH(0.5), 1000) for s in (1, 4))
    for one, other in zip(unit.rows, scaled.rows, strict=True):
        assert other.estimate == pytest.approx(one.estimate * (16 if "risk" in one.metric else 1))


@pytest.mark.parametrize("loss", [0.5, 1, 2])
def test_losses_and_oracles(loss):
    means = np.array([0, 0, 0, 0, 0.4, 3.0])
    y = np.random.default_rng(0).normal(means, size=(400_000, 6))
    ideal, count, best = (
        jf.simulate(jf.Means(means), jf.SoftThreshold(1), 100_000, loss=loss, oracle=oracle)
        for oracle in ("ideal", "count", "threshold")
    )
    assert_mean_near(ideal.get("risk"), (abs(y - np.clip(y, -1, 1) - means) ** loss).sum(1))
    keeping = stats.halfnorm.expect(lambda z: z**loss)
    assert ideal.get("oracle_risk").estimate == pytest.approx(min(0.4**loss, keeping) + keeping)
    assert count.get("oracle_risk").estimate == 2
    scan = [(abs(y * (abs(y) >= t) - means) ** loss).sum(1) for t in np.arange(0, 4, 0.05)]
    assert_mean_near(best.get("oracle_risk"), min(scan, key=np.mean))


def test_threshold_oracle_under_a_prior():
    def risk(t):
        return 90 * hard_threshold_risk(0, t)[1] + 10 * hard_threshold_risk(4, t)[1]

    row = jf.simulate(jf.TwoPoint(100, 0.1, 4), jf.BH(), 100, oracle="threshold").get("oracle_risk")
    assert row[3:5] == (pytest.approx(optimize.minimize_scalar(risk, bounds=(1, 4)).fun), 0)


def test_quantiles_of_the_false_discovery_proportion():
    # All 10 spikes are found, so the proportion is V / (10 + V) with V binomial.
    result = jf.simulate(
        jf.Spikes(110, 10, 30), [UNIVERSAL, jf.Uncorrected(0.05)], 50_000, quantiles=[0.5, 0.9]
    )
    for probability in (0.5, 0.9):
        false, row = stats.binom.ppf(probability, 100, 0.05), result.get(f"fdp_q{100 * probability:g}", 1)
        assert row.low == row.estimate == row.high == false / (10 + false)


def test_curves_match_a_numpy_loop():
    rng = np.random.default_rng(0)
    means = 3.0 * (rng.random((40_000, 50)) < 0.2)
    rejected = invest(2 * stats.norm.sf(abs(rng.normal(means))), lambda w: w / 10, 0.3, 0.2)
    wealth = np.full(40_000, 0.3)
    result = jf.curves(
        jf.TwoPoint(50, 0.2, 3), jf.AlphaInvesting(jf.Geometric(0.1), 0.3, 0.2), 40_000, points=5
    )
    for time in range(1, 51):
        wealth = 0.9 * wealth + 0.2 * rejected[:, time - 1]
        if time % 10 == 0:
            false = (rejected & (means == 0))[:, :time].sum(1)
            assert_mean_near(result.get("wealth", time=time), wealth)
            assert_mean_near(result.get("fdr", time=time), false / np.maximum(rejected[:, :time].sum(1), 1))
    assert len(result.plot().axes) == 3


def test_curves_end_where_simulate_does():
    model = jf.MarkovMeans(100, 0.1, 3, noise=jf.AR1(0.5))
    assert jf.curves(model, UNIVERSAL, 500).get("power")[3:7] == pytest.approx(
        jf.simulate(model, UNIVERSAL, 500).get("power")[3:7]
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: jf.Covariance([[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: jf.Covariance([[2, 0], [0, 1]]), "diagonal"),
        (lambda: jf.Covariance([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: jf.Factor([[0.9, 0.9]]), "more than 1"),
        (lambda: jf.Spikes(3, 1, 1, noise=jf.Factor([0.5, 0.5])), "describes 2 tests"),
        (lambda: jf.MarkovMeans(10, 0.9, 1, burst=2), "at least 9"),
        (lambda: jf.ADDIS(lam=0.6), "below tau"),
        (lambda: jf.AlphaInvesting(omega=0), "needs w0"),
        (lambda: jf.simulate(jf.Spikes(3, 1, 1), jf.WeightedBH(0.1, [1, 2])), "2 weights for 3"),
        (lambda: jf.simulate(jf.Spikes(3, 1, 1), jf.BH(), loss=3), "loss must be"),
    ],
)
def test_bad_settings_name_their_cause(build, cause):
    with pytest.raises(jf.InputError, match=cause):
        build()


def test_a_loss_without_a_variance_gets_no_interval():
    result = jf.simulate(jf.Spikes(10, 1, 3, noise=jf.StudentT(3)), jf.BH(), 1000)
    assert np.isnan(result.get("risk")[4:7]).all() and result.get("fdr").stderr > 0
    assert "n/a" in repr(result)


def test_equal_atoms_of_a_prior_merge():
    merged = jf.Prior(5, [0, 2, -0.0, -1, 2], [0.5, 0.125, 0.125, 0.125, 0.125]).merged()
    assert repr(merged) == repr(jf.Prior(5, [0, 2, -1], [0.625, 0.25, 0.125]))
