import math

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.draws import key_for
from jaxfdr.metrics import Scoring
from jaxfdr.montecarlo import plan, runner
from jaxfdr.montecarlo.kernel import summarise_chunk
from jaxfdr.montecarlo.tail_bound import plan_tail
from tests.helpers import REFERENCE, UNIVERSAL, assert_mean_near, assert_near, invest, universal_level

SPIKES = jf.Spikes(1000, 50, 3.0)


def random_setting(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 17, 333, 1500]))
    models = [
        jf.Spikes(n, rng.integers(n + 1), rng.uniform(-4, 4)),
        jf.TwoPoint(n, rng.choice([0, 1, rng.random()]), rng.uniform(0, 4)),
        jf.Prior(n, [-3, 0, 0.5, 4], rng.dirichlet([1, 4, 1, 1])),
    ]
    return models[seed % 3], [jf.BH(rng.uniform(0.01, 0.99)), jf.Bonferroni(rng.uniform(0.01, 0.99))]


@pytest.mark.parametrize("seed", range(15))
def test_tail_and_dense_paths_agree(seed):
    tail, dense = (
        jf.simulate(*random_setting(seed), 20_000, seed + k, method=m)
        for k, m in enumerate(("tail", "dense"))
    )
    for ours, other in zip(tail.rows, dense.rows, strict=True):
        if not math.isnan(ours.estimate):
            assert_near(ours, other.estimate, (other.high - other.low) / 3.92)


def test_paired_procedures_match_a_numpy_loop():
    rng = np.random.default_rng(0)
    means = rng.permuted(np.tile(2.5 * (np.arange(40) < 6), (100_000, 1)), axis=1)
    y = rng.normal(means)
    pvalues = 2 * stats.norm.sf(abs(y))
    decisions = (
        stats.false_discovery_control(pvalues, axis=1) <= 0.2,
        invest(pvalues, universal_level, 0.5, 0.5),
    )
    losses = [((y * rejected - means) ** 2).sum(1) for rejected in decisions]
    result = jf.simulate(jf.Spikes(40, 6, 2.5), [jf.BH(0.2), UNIVERSAL], 100_000)
    for index, rejected in enumerate(decisions):
        false = (rejected & (means == 0)).sum(1)
        assert_mean_near(result.get("risk", index), losses[index])
        assert_mean_near(result.get("fdr", index), false / np.maximum(rejected.sum(1), 1))
        assert_mean_near(result.get("fwer", index), false > 0)
        row = result.get("mfdr", index)
        assert_near(row, false.mean() / (1 + rejected.sum(1).mean()), row.stderr)
    gap = result.differences().get("risk")
    assert_mean_near(gap, losses[1] - losses[0])
    assert gap.stderr == pytest.approx(stats.sem(losses[1] - losses[0]), rel=0.03)


@pytest.mark.parametrize(("at", "positions"), [("first", [0, 1]), ("last", [18, 19]), ([17, 3], [3, 17])])
def test_spikes_stand_where_they_are_put(at, positions):
    means = 3.0 * np.isin(np.arange(20), positions)
    placed, listed = (jf.simulate(m, UNIVERSAL, 2000) for m in (jf.Spikes(20, 2, 3, at=at), jf.Means(means)))
    assert placed.get("risk").estimate == pytest.approx(listed.get("risk").estimate)


def test_random_placement_keeps_the_count():
    procedures = [jf.HardThreshold(20), UNIVERSAL]
    assert jf.simulate(jf.Spikes(40, 13, 40), procedures, 5000).get("rejections", 0)[3:5] == (13, 0)


def test_a_prior_with_many_atoms():
    atoms, weights = np.linspace(-1, 1, 41), np.random.default_rng(0).dirichlet(np.ones(41))
    result = jf.simulate(jf.Prior(50, atoms, weights), jf.BH(), 20_000)
    assert_near(result.get("oracle_risk"), 50 * weights @ atoms**2)


@pytest.mark.parametrize(("index", "replicates"), [(0, 300), (2, 300), (5, 50)])
def test_intervals_cover(index, replicates):
    from jaxfdr.text import parse

    case, runs = REFERENCE["battery_exact"][index], 600
    results = [
        jf.simulate(parse(case["model"]), parse(case["procedure"]), replicates, s) for s in range(runs)
    ]
    for metric in case.keys() - {"model", "procedure"}:
        covered = np.mean([row.low <= case[metric] <= row.high for row in (r.get(metric) for r in results)])
        assert abs(covered - 0.95) < 4 * math.sqrt(0.95 * 0.05 / runs), (metric, covered)


def test_a_zero_count_has_an_interval_of_positive_width():
    result = jf.simulate(jf.Spikes(100, 0, 0), jf.HardThreshold(12), 1000)
    for metric in ("fdr", "mfdr", "fwer", "rejections", "false_rejections", "risk"):
        assert result.get(metric).estimate == result.get(metric).low == 0 < result.get(metric).high
    assert result.get("fwer").high == pytest.approx(stats.binomtest(0, 1000).proportion_ci().high, rel=0.01)
    assert math.isnan(result.get("power").estimate)


def test_a_seed_gives_one_table_on_any_number_of_cores(monkeypatch):
    tables = []
    for cores in (1, 2, 5):
        monkeypatch.setattr(runner, "core_count", lambda cores=cores: cores)
        tables.append(jf.simulate(SPIKES, [jf.BH(0.1), UNIVERSAL], 20_001, seed=3).rows)
    assert tables[0] == tables[1] == tables[2]
    assert tables[0] != jf.simulate(SPIKES, [jf.BH(0.1), UNIVERSAL], 20_001, seed=4).rows


@pytest.mark.parametrize("procedure", [jf.BH(0.1), UNIVERSAL])
def test_the_layout_changes_no_draw(monkeypatch, procedure):
    model = jf.TwoPoint(300, 0.1, 3)
    usual = jf.simulate(model, procedure, 1000)
    choose = plan.choose_layout
    monkeypatch.setattr(plan, "choose_layout", lambda *a: choose(*a)._replace(lanes=16, rows=64, unroll=4))
    monkeypatch.setattr(plan, "_CPU_CHUNK_TESTS", 1 << 14)
    other = jf.simulate(model, procedure, 1000)
    assert other.get("rejections").estimate == usual.get("rejections").estimate
    np.testing.assert_allclose([row[3:] for row in other.rows], [row[3:] for row in usual.rows], rtol=1e-6)


def test_another_procedure_in_the_call_changes_no_figure():
    alone = jf.simulate(SPIKES, jf.BH(0.05), 5000)
    among = jf.simulate(SPIKES, [jf.BH(0.5), jf.Bonferroni(), jf.BH(0.05)], 5000)
    assert among.get("risk", 2).estimate == pytest.approx(alone.get("risk").estimate, rel=1e-12)


def test_a_sweep_compiles_once(compilations):
    def run(n, count, height, rate):
        jf.simulate(jf.Spikes(n, count, height), jf.BH(rate), 100 + count)
        jf.simulate(jf.TwoPoint(n, rate, height), jf.AlphaInvesting(jf.Geometric(rate), omega=rate), 100)

    run(1000, 50, 3.0, 0.1)
    compilations.clear()
    for setting in ((1000, 5, 4, 0.01), (1000, 1000, 1.5, 0.9), (777, 0, np.float32(2), 0.5)):
        run(*setting)
    assert not compilations


@pytest.mark.parametrize(("n", "count", "q"), [(1000, 50, 0.1), (10**12, 20, 0.05), (10**9, 0, 0.8)])
def test_the_tail_bound_holds_by_a_direct_union_bound(x64, n, count, q):
    tail, demand = plan_tail(jf.Spikes(n, count, 5).signals(), [jf.BH(q)])
    ranks = np.arange(round(tail.depth * n / q) + 1, min(n, 10**5) + 1)
    assert stats.binom.sf(ranks - count - 1, n - count, q * ranks / n).sum() < 1e-18
    assert stats.binom.sf(demand.tail_nulls, n - count, tail.depth) < 1e-18


def test_underflow_is_refused_rather_than_guessed():
    spendthrift = jf.AlphaInvesting(jf.Geometric(0.9), omega=0.05)
    with pytest.raises(jf.InputError, match="below 1e-307"):
        jf.simulate(jf.Spikes(400, 1, 60, at="last"), spendthrift, 10)
    assert jf.simulate(jf.Spikes(400, 1, 20, at="last"), spendthrift, 10).get("power").estimate == 0


class Card:
    platform = "gpu"

    def memory_stats(self):
        return {"bytes_limit": 60 << 30}


@pytest.mark.parametrize(
    ("model", "procedures"),
    [
        (jf.TwoPoint(10**9, 1e-8, 6), [jf.BH()]),
        (SPIKES, [jf.BH(), UNIVERSAL]),
        (jf.Means(np.ones(10**5)), [jf.BH()]),
    ],
)
def test_hot_paths_lower_for_cuda(x64, model, procedures):
    job = plan.make_plan(model, procedures, Scoring(), "auto", 10**7, Card()).job
    traced = jax.jit(summarise_chunk).trace(job, key_for(0, 0), np.int64(0), np.int64(1))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text
    assert not any(word in text for word in ("stablehlo.sort", "callback", "complex"))


def test_import_leaves_x64_off():
    jf.simulate(SPIKES, jf.BH(0.1), 10)
    assert not jax.config.jax_enable_x64
