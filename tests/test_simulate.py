import dataclasses
import math

import jax
import jax.extend
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr import planner
from jaxfdr.core.metrics import Scoring
from jaxfdr.montecarlo import layout, plan, runner, tail_sizes
from jaxfdr.montecarlo.chunks import summarise_chunk
from jaxfdr.montecarlo.tail_bound import plan_tail
from jaxfdr.numerics.draws import key_for
from jaxfdr.numerics.kernels import primitives
from jaxfdr.numerics.runtime import tuned_jit
from tests.helpers import (
    REFERENCE,
    UNIVERSAL,
    Card,
    assert_mean_near,
    assert_near,
    assert_same_figures,
    invest,
    universal_level,
)

SPIKES = jf.Spikes(1000, 50, 3.0)


def assert_paths_agree(model, procedures, seed):
    tail = jf.simulate(model, procedures, 20_000, seed, method="tail")
    dense = jf.simulate(model, procedures, 20_000, seed + 1, method="dense")
    for ours, other in zip(tail.rows, dense.rows, strict=True):
        if not math.isnan(ours.estimate):
            assert_near(ours, other.estimate, (other.high - other.low) / 3.92)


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
    assert_paths_agree(*random_setting(seed), seed)


@pytest.mark.parametrize("seed", range(6))
def test_they_agree_for_storey(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(257, 1200))
    model = jf.Spikes(n, rng.integers(n + 1) // (1 + 9 * (seed % 2)), rng.uniform(-4, 4))
    lam = rng.uniform(0.05, 0.99)
    assert_paths_agree(model, [jf.Storey(rng.uniform(0.01, 0.9), lam=lam), jf.Bonferroni(0.01)], seed)


def test_storey_takes_the_dense_path_where_one_count_cannot_serve():
    def path(model, *procedures):
        return planner.plan_simulation(model, procedures, Scoring(), 100).method

    assert path(SPIKES, jf.Storey(0.1), jf.Storey(0.2, safe=False), jf.BH()) == "tail"
    assert path(jf.TwoPoint(1000, 0.1, 3), jf.Storey()) == "dense"
    for other in (jf.Storey(lam=0.6), jf.Storey(lam="smoother"), jf.Storey(sides=1), jf.Uncorrected(0.6)):
        assert path(SPIKES, jf.Storey(), other) == "dense"


def test_storey_runs_at_a_huge_n():
    # With no signal, the estimate of π0 is 1 ± 3e-5, so the FDR is that of BH.
    assert_near(jf.simulate(jf.Spikes(1e9, 0, 0), jf.Storey(0.3), 200_000).get("fdr"), 0.3)


@pytest.mark.parametrize(("trials", "prob"), [(0, 0.5), (9, 0), (9, 1), (950, 0.5), (10**12, 3e-11)])
def test_binomial_tables(trials, prob):
    fewest, most = tail_sizes.binomial_range(trials, prob, 1e-20)
    law, cdf = stats.binom(trials, prob), tail_sizes.binomial_count(trials, prob, fewest, most).cdf
    assert law.cdf(fewest - 1) + law.sf(most) < 2e-20
    np.testing.assert_allclose(cdf, law.cdf(fewest + np.arange(len(cdf))), atol=1e-9)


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
    from jaxfdr.core.text import parse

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
    monkeypatch.setattr(plan, "choose_layout", lambda *a: choose(*a)._replace(lanes=16, rows=64))
    monkeypatch.setattr(plan, "_CPU_CHUNK_TESTS", 1 << 14)
    assert_same_figures(jf.simulate(model, procedure, 1000), usual)


@pytest.mark.parametrize("n", [11, 200])
def test_short_batteries_and_single_lanes_agree(monkeypatch, n):
    model = jf.Means(np.random.default_rng(n).normal(size=n).round())
    procedures = [jf.Hochberg(0.9), jf.BH(0.5, sides=1)]
    usual = jf.simulate(model, procedures, 600, method="dense")
    monkeypatch.setattr(plan, "choose_layout", lambda *_: layout.Layout(1, 64, 256))
    assert_same_figures(jf.simulate(model, procedures, 600, method="dense"), usual)


def test_another_procedure_in_the_call_changes_no_figure():
    alone = jf.simulate(SPIKES, jf.BH(0.05), 5000)
    among = jf.simulate(SPIKES, [jf.BH(0.5), jf.Bonferroni(), jf.BH(0.05)], 5000)
    assert among.get("risk", 2).estimate == pytest.approx(alone.get("risk").estimate, rel=1e-12)


def test_a_sweep_compiles_once(compilations):
    def run(n, count, height, rate):
        jf.simulate(jf.Spikes(n, count, height), jf.BH(rate), 100 + count, method="tail")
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


@pytest.mark.parametrize(
    ("model", "procedures", "selections"),
    [
        (jf.TwoPoint(10**9, 1e-8, 6), [jf.Bonferroni()], 0),
        (jf.Spikes(1000, 50, 3, noise=jf.AR1(0.5)), [UNIVERSAL, jf.LORD()], 0),
        (jf.TwoPoint(1000, 0.1, 3), [jf.SAFFRON(lag=5), jf.ADDISSpending()], 0),
        (jf.TwoPoint(1000, 0.1, 3), [jf.BatchBH(0.1, 25)], 2),
        (jf.Means(np.linspace(1, 2, 10**5)), [jf.BH(), jf.Holm()], 0),
        (jf.Groups([9e11, 1e11], [0, 3], [0.5, 0.5]), [jf.BH()], 2),
        (jf.Spikes(1e9, 1e8, 3), [jf.StepDown()], 4),
        (jf.TwoSample(jf.Spikes(1000, 50, 3, noise=jf.Blocks(50, 0.5)), 5), [jf.TwoStageBH()], 1),
        (jf.Means([3, 0]), [jf.Hommel(), jf.Graphical(0.1, [1, 0], np.eye(2, k=1)), jf.ELOND()], 2),
    ],
)
def test_hot_paths_lower_for_cuda_and_wait_only_to_select(x64, monkeypatch, model, procedures, selections):
    monkeypatch.setattr(planner, "current_device", Card)
    plan = planner.plan_simulation(model, procedures, Scoring(), 10**7, controls=model.n == 1e12)
    assert plan.job.layout.on_accelerator
    traced = jax.jit(plan.kernel).trace(plan.job, key_for(0, 0), np.int64(0), np.int64(1))
    # JAX traces a loop of known length as a scan. After each turn of any other, a GPU asks the host.
    assert list(primitives(traced.jaxpr, "cuda")).count("while") == selections
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not any(word in text for word in ("stablehlo.sort", "callback", "complex"))


@pytest.mark.parametrize(
    ("model", "procedures"),
    [
        (SPIKES, [jf.Storey(0.1), jf.FosterStine()]),
        (jf.Groups([9e5, 1e5], [0, 3], [0.5, 0.5]), [jf.StepDown(0.1)]),
        (jf.TwoPoint(300, 0.1, 3), [jf.BH(0.1), jf.AlphaInvesting(jf.Geometric(0.1))]),
    ],
)
def test_the_shapes_for_a_gpu_change_no_figure(monkeypatch, model, procedures):
    usual = jf.simulate(model, procedures, 700)
    monkeypatch.setattr(planner, "current_device", lambda: Card(memory=1 << 23))
    monkeypatch.setattr(layout, "_UNROLLED_STEPS", 1)  # compiles sooner
    assert_same_figures(jf.simulate(model, procedures, 700), usual)


def test_a_halved_gpu_layout_still_runs_the_whole_chunk(x64, monkeypatch):
    monkeypatch.setattr(planner, "current_device", Card)
    planned = planner.plan_simulation(SPIKES, [jf.RIC()], Scoring(), 256)
    job = dataclasses.replace(planned.job, layout=planned.job.layout.halved()._replace(unroll=1))
    summary = tuned_jit(summarise_chunk)(job, key_for(0, 0), 0, planned.chunk_size)
    assert summary.moments.size == planned.chunk_size


def test_import_leaves_x64_off():
    jf.simulate(SPIKES, jf.BH(0.1), 10)
    assert not jax.config.jax_enable_x64
