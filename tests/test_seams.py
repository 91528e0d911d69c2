"""A new kind of test, metric or space needs no change to the package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxfdr as jf
from tests.helpers import assert_near, hard_threshold_risk


def test_a_new_null_law():
    class Logistic(jf.NullLaw):
        def sf(self, statistics):
            return jax.nn.sigmoid(-statistics)

        def cdf(self, statistics):
            return jax.nn.sigmoid(statistics)

    class LogisticTests(jf.EvidenceModel):
        n: int
        null_law = Logistic()

        def observe(self, draws, state):
            effects = 6.0 * (draws.positions < 20)
            return jf.Evidence(effects + jax.scipy.special.logit(draws.uniform()), effects), state

    result = jf.simulate(LogisticTests(100), [jf.BH(0.2), jf.Bonferroni(0.2), jf.LOND(0.2)], 50_000)
    cutoff = stats.logistic.isf(0.001)
    assert_near(result.get("fdr", 0), 0.2 * 80 / 100)
    assert_near(result.get("power", 1), stats.logistic.sf(cutoff - 6) + stats.logistic.cdf(-cutoff - 6))
    assert "risk" not in set(result.to_frame().metric)


def test_a_new_metric():
    def one_false_and_one_true(outcome):
        return (outcome.false_rejections == 1) & (outcome.true_rejections == 1)

    pair = jf.Metric("pair", one_false_and_one_true, smallest=0, largest=1)
    rule = jf.Uncorrected(0.2)
    power = hard_threshold_risk(2, stats.norm.isf(0.1))[0]
    row = jf.simulate(jf.Spikes(6, 1, 2), rule, metrics=[pair]).get("pair")
    assert_near(row, power * stats.binom.pmf(1, 5, 0.2))
    # No means beat one that is sure to be found, among five nulls.
    worst = jf.worst_case(rule, 6, objective=pair, starts=2)
    assert_near(worst.get("pair"), stats.binom.pmf(1, 5, 0.2))
    assert np.count_nonzero(worst.means) == 1 and "lower bound" in worst.rows[0].figure_kind


def test_a_new_space_of_models():
    class Ramps(jf.Space):
        def member(self, point):
            return jf.Means(point[0] * np.arange(1, 4))

        def starts(self):
            return [[[0.5], [2.0]]]

    def minus_risk(slope):
        return -sum(hard_threshold_risk(slope * k, 2)[1] for k in (1, 2, 3))

    worst = jf.worst_case(jf.HardThreshold(2), 3, over=Ramps(), objective="risk")
    assert worst.value == pytest.approx(-optimize.minimize_scalar(minus_risk, bounds=(0, 3)).fun, rel=1e-6)
    assert worst.upper_bound is None and len(worst.plot().axes) == 2


class Cutoffs(jf.Space):
    def member(self, point):
        return jf.HardThreshold(point[0])

    def projected(self, point):
        return np.clip(point, 0, 10)

    def starts(self):
        return [[[1.0]]]


def test_a_new_space_of_procedures():
    # The most correct decisions come where the two densities cross, weighted by their tests.
    correct = jf.Metric("correct", lambda outcome: outcome.true_rejections - outcome.false_rejections)
    best = jf.maximize(correct, Cutoffs(), jf.Spikes(100, 10, 3))
    assert best.procedure.t == pytest.approx(np.arccosh(9 * np.exp(4.5)) / 3, abs=0.1)
    tuned = jf.tune(jf.HardThreshold(1), 100, Cutoffs(), within=jf.L0Ball(5), objective="risk")
    assert tuned.rows[0].estimate == pytest.approx(26.76, rel=1e-3)  # the minimax risk of hard thresholding


def test_a_search_for_a_usual_metric():
    assert jf.worst_case(jf.Bonferroni(0.3), 4, objective="fwer").value == pytest.approx(1 - 0.925**4)


class Ternary(jf.IIDModel):
    n: int

    def draw(self, draws, state):
        uniform = draws.uniform()
        return jnp.where(uniform < 0.02, -4.0, jnp.where(uniform < 0.05, 3.0, 0)), state

    def law(self):
        return jnp.array([0, -4.0, 3.0]), jnp.array([0.95, 0.02, 0.03])


def test_a_users_law_opens_the_tail_path():
    result, exact = jf.simulate(Ternary(500), jf.BH(0.1)), jf.exact(Ternary(500), jf.BH(0.1))
    assert result.method == "tail" and "Markov chain" in exact.why
    for row, truth in zip(result.rows, exact.rows, strict=True):
        assert_near(row, truth.estimate)


@pytest.mark.parametrize(
    ("model", "procedure", "reason"),
    [
        ("Spikes(100, 5, 3, noise=AR1(0.5))", "BH", "needs independent normal noise"),
        ("Spikes(100, 5, 3)", "LOND", "unlike LOND"),
        ("Spikes(10, 5, 3)", "BH", "at most 64 tests"),
    ],
)
def test_a_result_says_what_would_make_it_faster(cli, model, procedure, reason):
    assert reason in cli("simulate", model, procedure, "--replicates", 10, "--why")[2]
