"""Models and procedures at the edges of their ranges: every engine against a plain NumPy loop."""

import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from tests.helpers import invest

REPLICATES = 20_000
RATES = [1e-12, 1e-3, 0.5, 0.999, 1 - 1e-12]
HEIGHTS = [-30, -10, -2, -1e-9, 1e-9, 2, 30]
LEVELS = {
    jf.BH: lambda rate, k, n: rate * k / n,
    jf.StepDown: lambda rate, k, n: rate * k / n,
    jf.Hochberg: lambda rate, k, n: rate / (n + 1 - k),
    jf.Uncorrected: lambda rate, k, n: rate + 0 * k,
}


def edge_model(rng, n):
    """A model, and its means in each replicate."""
    height, other = rng.choice(HEIGHTS, 2)
    if rng.random() < 0.5:
        count = rng.choice([0, 1, n // 2, n])
        return jf.Spikes(n, count, height, at="first"), np.tile(
            height * (np.arange(n) < count), (REPLICATES, 1)
        )
    atoms, weights = [0, height, other], [[0, 1, 0], [0.5, 0.25, 0.25], [0.98, 0.01, 0.01]][rng.integers(3)]
    return jf.Prior(n, atoms, weights), rng.choice(atoms, (REPLICATES, n), p=weights)


def battery(pvalues, levels, steps_down):
    passes = np.sort(pvalues) <= levels
    count = passes.cumprod(1).sum(1) if steps_down else (passes * np.arange(1, len(levels) + 1)).max(1)
    return pvalues <= np.append(-1, levels)[count][:, None]


def assert_engines_match(model, procedure, means, decide, rng, methods):
    y = rng.normal(means)
    sides = procedure.sides
    rejected = decide(sides * stats.norm.sf(abs(y) if sides == 2 else y))
    false = (rejected & (means == 0 if sides == 2 else means <= 0)).sum(1)
    samples = {
        "risk": ((y * rejected - means) ** 2).sum(1),
        "rejections": rejected.sum(1),
        "fdr": false / np.maximum(rejected.sum(1), 1),
        "fwer": false > 0,
    }
    results = [
        jf.exact(model, procedure),
        *(jf.simulate(model, procedure, REPLICATES, method=m) for m in methods),
    ]
    for metric, values in samples.items():
        # Ten events too rare to be seen, of the largest size that one can have.
        unseen = 10 * (max(40, (means**2).max()) if metric == "risk" else 1) / REPLICATES
        for result in results:
            row = result.get(metric)
            allowed = (
                4.5 * np.hypot(stats.sem(values), row.stderr)
                + unseen
                + 1e-3 * row.estimate * (not row.stderr)
            )
            assert abs(row.estimate - values.mean()) <= allowed, (row, values.mean())


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(8, 40))
def test_batteries(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([1, 2, 20]))
    kind, rate = list(LEVELS)[seed % 4], rng.choice(RATES)
    levels = LEVELS[kind](rate, np.arange(1, n + 1), n)
    model, means = edge_model(rng, n)
    procedure = kind(rate, sides=rng.choice([1, 1, 2]))
    assert_engines_match(
        model, procedure, means, lambda p: battery(p, levels, kind is jf.StepDown), rng, ["dense", "tail"]
    )


@pytest.mark.parametrize("seed", seeds(4, 24))
def test_streams(seed):
    rng = np.random.default_rng(seed)
    model, means = edge_model(rng, int(rng.choice([1, 12])))
    psi, w0, omega = (
        rng.choice([1e-9, 0.5, 0.5, 0.99]),
        rng.choice([1e-9, 0.5, 2, 4, 50]),
        rng.choice([0, 0.5, 0.9]),
    )
    procedure = jf.AlphaInvesting(jf.Geometric(psi), w0, omega, sides=rng.choice([1, 1, 2]))
    assert_engines_match(
        model,
        procedure,
        means,
        lambda p: invest(p, lambda w: np.minimum(psi * w, 1), w0, omega),
        rng,
        ["dense"],
    )


@pytest.mark.parametrize("w0", [20, 2])
def test_a_level_of_one_rejects_any_mean(w0):
    row = jf.exact(jf.TwoPoint(5, 0.5, -10), jf.AlphaInvesting(jf.Geometric(0.5), w0, 1, sides=1)).get("risk")
    assert row.low <= 5 <= row.high and row.estimate == pytest.approx(5)


def test_the_last_test_at_level_one_is_not_smoothed_over():
    # The wealths are 3, 2.5, 2, and then too small to reject a mean of -10.
    rule = jf.AlphaInvesting(jf.Geometric(0.5), 3, 0.5, sides=1)
    row = jf.exact(jf.Means([-10] * 5), rule).get("risk")
    assert row.low <= 3 + 200 <= row.high and row.estimate == pytest.approx(203)


def test_a_level_that_tends_to_one_has_no_exact_form_for_negative_means():
    with pytest.raises(jf.InputError, match="tends to 1"):
        jf.exact(jf.TwoPoint(100, 0.01, -5), jf.AlphaInvesting(jf.Geometric(0.5), 1, 1, sides=1))


class Fixed(jf.SingleStepRule):
    alpha: float

    def level(self, k, n):
        return self.alpha


def test_a_battery_at_levels_of_one_and_zero():
    assert jf.exact(jf.Means([-10, 0]), Fixed(1.0, sides=1)).get("risk").estimate == pytest.approx(2)
    assert jf.simulate(jf.Spikes(2, 1, 100), Fixed(0.0), 2000).get("risk").estimate == 100**2
    with pytest.raises(jf.InputError, match="level of 0"):
        jf.exact(jf.Spikes(2, 1, 100), Fixed(0.0))
    with pytest.raises(jf.InputError, match="too small for a float64"):
        jf.simulate(jf.Spikes(1e15, 1, 100), jf.Bonferroni(1e-300))
