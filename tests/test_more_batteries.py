"""Hommel, the procedures of trials and Barber and Candès' rule, each against its literal definition."""

import json
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import jaxfdr as jf
from tests.helpers import assert_mean_near, assert_near

TWO_DOSES = [0.5, 0.5, 0, 0], [[0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0], [1, 0, 0, 0]]


def test_hommel_is_rs():
    known = json.loads(Path(__file__).with_name("hommel_in_r.json").read_text())
    np.testing.assert_allclose(jf.apply(jf.Hommel(), known["p"]).adjusted, known["hommel"], rtol=1e-7)


@pytest.mark.parametrize("power", [0.5, 3, 80])
def test_hommel_on_many_pvalues(power):
    """So many are adjusted in NumPy, and decided by another method."""
    pvalues = (np.random.default_rng(0).random(9000) ** power).clip(max=0.3)
    ours = jf.apply(jf.Hommel(0.2), pvalues)
    np.testing.assert_allclose(ours.adjusted, multipletests(pvalues, 0.2, "hommel")[1], 1e-11, 1e-300)


def test_hommel_rejects_ties_with_its_levels():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        cents = np.sort(rng.integers(0, 8 + seed % 9, rng.integers(1, 11)))
        sizes = range(1, len(cents) + 1)
        h = max((i for i in sizes if all(i * cents[-i:] > 6 * np.arange(1, i + 1))), default=0)
        np.testing.assert_array_equal(jf.apply(jf.Hommel(0.06), cents / 100).rejected, h * cents <= 6)


@pytest.mark.parametrize("method", ["tail", pytest.param("counts", marks=pytest.mark.slow)])
def test_hommel_needs_only_counts(method):
    """With most tests non-null, it rejects clearly more than Hochberg's rule."""
    means, n = np.repeat([2.2, 0], [70, 10]), 80
    pvalues = np.sort(2 * stats.norm.sf(abs(np.random.default_rng(0).normal(means, size=(8000, n)))))
    accepts = [(i * pvalues[:, -i:] > 0.3 * np.arange(1, i + 1)).all(1) * i for i in range(1, n + 1)]
    rejections = (pvalues * np.max(accepts, 0)[:, None] <= 0.3).sum(1)
    result = jf.simulate(jf.Spikes(n, 70, 2.2), jf.Hommel(0.3), 8000, method=method)
    assert_mean_near(result.get("rejections"), rejections)


def test_sidak_is_exact_under_independence():
    assert jf.exact(jf.Spikes(50, 0, 1), jf.Sidak(0.3)).get("fwer").estimate == pytest.approx(0.3, rel=1e-6)


@pytest.mark.accuracy
def test_a_trial_with_two_doses_and_two_endpoints():
    model = jf.Means([2.8, 2.8, 2.5, 0], noise=jf.Equicorrelated(0.5))
    procedure = jf.Graphical(0.025, *TWO_DOSES, sides=1)
    result = jf.simulate(model, procedure, 400_000, metrics=["any_power", "all_power"])
    assert_near(result.get("fwer"), 0.023525, 0.00033890773)
    assert_near(result.get("power"), 0.650925, 0.00083753644)
    assert_near(result.get("any_power"), 0.852735, 0.00079239715)
    assert_near(result.get("all_power"), 0.461555, 0.0011147269)


def bretz(pvalues, weights, edges):
    """Adjusted p-values by the published algorithm, in exact arithmetic. A missing test goes first."""
    weights, edges = np.array(weights), np.array(edges)
    adjusted, left, highest = np.full(len(pvalues), np.nan), set(range(len(pvalues))), 0

    def needed(i):
        return -1 if np.isnan(pvalues[i]) else min(pvalues[i] / weights[i], 1) if weights[i] else 1

    while left:
        left.remove(j := min(left, key=needed))
        highest = max(highest, needed(j))
        adjusted[j] = np.nan if np.isnan(pvalues[j]) else highest
        weights = weights + weights[j] * edges[j]
        for i in left:
            loop = edges[i, j] * edges[j, i]
            edges[i] = (edges[i] + edges[i, j] * edges[j]) / (1 - loop) if loop < 1 else 0 * edges[i]
            edges[i, [i, j]] = 0
    return adjusted


def random_graph(rng, n):
    """With closed loops, rows that lose a part, empty rows, and edges of weight 1e-9."""
    parts = rng.choice([0, 1, 10**9, 3 * 10**9], (n + 1, n + 1), p=[1 - 1.8 / n, *[0.6 / n] * 3])
    parts[range(n), range(n)] = 0
    parts[:, -1] *= parts[:, -1] > 1  # a very small loss would be lost in the rounding of its row
    parts[n, rng.integers(n)] = 10**9
    rows = [[Fraction(int(each), max(int(row.sum()), 1)) for each in row[:n]] for row in parts]
    return rows[n], rows[:n]


@pytest.mark.parametrize("n", [5, pytest.param(14, marks=pytest.mark.slow)])
def test_graphical_is_the_published_algorithm(n, x64):
    traced = jax.jit(lambda procedure, pvalues: jf.apply(procedure, pvalues))
    for seed in range(60):
        rng = np.random.default_rng(seed)
        weights, edges = random_graph(rng, n)
        pvalues = (rng.random(n) ** 6).round(3)
        pvalues[rng.choice(n, 2 * (seed % 2), replace=False)] = np.nan
        expected = bretz(pvalues, weights, edges)
        procedure = jf.Graphical(np.pi / 10, np.array(weights, float), np.array(edges, float))
        for ours in (jf.apply(procedure, pvalues), traced(procedure, pvalues)):
            np.testing.assert_array_equal(ours.rejected, expected <= np.pi / 10)
            np.testing.assert_allclose(ours.adjusted, expected, rtol=1e-9)


@pytest.mark.slow
def test_graphs_that_are_other_procedures():
    n = 5
    holm = jf.Graphical(0.2, [1 / n] * n, (1 - np.eye(n)) / (n - 1))
    chain = jf.Graphical(0.2, np.eye(n)[0], np.eye(n, k=1))
    procedures = [holm, jf.Holm(0.2), chain, jf.FixedSequence(0.2)]
    result = jf.simulate(jf.Means(np.linspace(4, 0, n)), procedures, 2000)
    for metric in ("risk", "rejections"):
        figures = [result.get(metric, each).estimate for each in procedures]
        assert figures[::2] == pytest.approx(figures[1::2], rel=1e-6)


def test_a_level_that_was_passed_on_still_ties():
    holm = jf.Graphical(0.05, [0.2] * 5, (1 - np.eye(5)) / 4)
    assert jf.apply(holm, 0.05 / np.arange(1, 6)).rejected.all()


def test_a_fixed_sequence_stops_at_its_first_failure():
    found = jf.apply(jf.FixedSequence(0.05), [0.03, np.nan, 0.01, 0.05, 0.2, 0.0])
    assert found.rejected.tolist() == [True, False, True, True, False, False]
    np.testing.assert_array_equal(found.adjusted, [0.03, np.nan, 0.03, 0.05, 0.2, 0.2])


@pytest.mark.parametrize(
    ("weights", "transitions", "cause"),
    [
        ([0.6, 0.5], [[0, 1], [1, 0]], "weights sum to 1.1"),
        ([1, -0.1], [[0, 1], [1, 0]], r"weights\[1\]"),
        ([1, 0, 0], [[0, 1, 0], [0.7, 0, 0.5], [1, 0, 0]], r"transitions\[1\] of Graphical sums to 1.2"),
        ([1, 0], [[0, 1], [0.5, 0.5]], r"transitions\[1\]\[1\] is 0.5, but the diagonal"),
        ([1, 0], [[0, 1, 0], [1, 0, 0]], "2 rows of 2 numbers, not 2 of 3"),
        ([1, 0], [[0, 1], [1]], "rows of equal length"),
        ([0] * 201, [[0]], "at most 200"),
    ],
)
def test_a_bad_graph_is_refused(weights, transitions, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.Graphical(0.05, weights, transitions)


def test_a_graph_of_the_wrong_size_is_refused():
    graph = jf.Graphical(0.05, *TWO_DOSES)
    with pytest.raises(jf.InputError, match="4 weights for 3 tests"):
        jf.apply(graph, [0.1, np.nan, 0.3])
    with pytest.raises(jf.InputError, match="4 weights for 1,000,000,000 tests"):
        jf.simulate(jf.Spikes(10**9, 1, 3), graph)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_barber_candes_counts_ties_with_the_mirror(dtype):
    for seed in range(100):
        rng, percent = np.random.default_rng(seed), 10 + seed % 4 * 10
        cents = np.round(100 * rng.random(40) ** (1 + seed % 5))
        estimates = {t: (1 + np.sum(cents >= 100 - t), np.sum(cents <= t)) for t in range(50)}
        passing = [t for t, (false, found) in estimates.items() if 100 * false <= percent * found]
        ours = jf.apply(jf.BarberCandes(percent / 100), (cents / 100).astype(dtype))
        np.testing.assert_array_equal(ours.rejected, cents <= max(passing, default=-1))
        least = [min([1] + [v / r for t, (v, r) in estimates.items() if t >= each]) for each in cents]
        np.testing.assert_allclose(ours.adjusted, least, rtol=1e-12)


def test_hommel_among_billions_of_signals_is_refused_at_once():
    with pytest.raises(jf.InputError, match="in memory"):
        jf.simulate(jf.Spikes(1e10, 5e9, 3), jf.Hommel(), 10)
