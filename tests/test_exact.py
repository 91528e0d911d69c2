import itertools
import json

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from tests.helpers import REFERENCE, UNIVERSAL, assert_near, figures_of, hard_threshold_risk, universal_level


def assert_bracketed(row, truth, slack):
    assert row.low - slack * abs(truth) <= truth <= row.high + slack * abs(truth), f"{row} misses {truth}"


@pytest.mark.accuracy
@pytest.mark.parametrize(
    "case", REFERENCE["battery_exact"] + REFERENCE["stream_exact"], ids=lambda c: c["model"]
)
def test_reference_values(case):
    result = jf.exact(parse(case["model"]), parse(case["procedure"]))
    accuracy, reference_accuracy = (1e-6, 1e-7) if case in REFERENCE["battery_exact"] else (1e-3, 1e-6)
    for metric, truth in figures_of(case).items():
        assert result.get(metric).estimate == pytest.approx(truth, rel=accuracy, abs=1e-12)
        assert_bracketed(result.get(metric), truth, reference_accuracy)


def metrics_of(outcomes):
    """From (chance, loss, R, V) for every outcome."""
    chance, loss, total, false = np.array(outcomes).T
    assert chance.sum() == pytest.approx(1)
    shares = {"fdr": false / np.maximum(total, 1), "fwer": false > 0}
    return {name: chance @ values for name, values in (shares | {"risk": loss, "rejections": total}).items()}


class Erratic(jf.SpendingRule):
    """A user's rule that bets a larger share when it is poor."""

    def spend(self, wealth):
        return wealth / (2 + 9 * wealth**2)


@pytest.mark.parametrize(
    ("rule", "level_of"), [(jf.Universal(), universal_level), (Erratic(), Erratic().spend)]
)
def test_a_stream_matches_enumeration(rule, level_of):
    means = [0, 2.5, 0, -1, 3.5, 0.3, 0, 0, 4, 0, 2, 0]
    paths = [(0.5, 1, 0, 0, 0)]
    for mean in means:
        longer = []
        for wealth, chance, loss, total, false in paths:
            level = level_of(wealth)
            near, far = stats.norm.isf(level / 2) + np.array([-mean, mean])
            power = stats.norm.sf([near, far]).sum()
            kept = power + near * stats.norm.pdf(near) + far * stats.norm.pdf(far)
            longer.append((wealth - level, chance * (1 - power), loss + mean**2, total, false))
            longer.append(
                (wealth - level + 0.4, chance * power, loss + kept / power, total + 1, false + (mean == 0))
            )
        paths = longer
    result = jf.exact(jf.Means(means), jf.AlphaInvesting(rule, 0.5, 0.4), tolerance=1e-5)
    for metric, truth in metrics_of([path[1:] for path in paths]).items():
        assert_bracketed(result.get(metric), truth, 1e-12)
        assert result.get(metric).estimate == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize(
    "procedure", [jf.BH(0.5), jf.StepDown(0.5), jf.Hochberg(0.6), jf.Bonferroni(0.6)], ids=repr
)
@pytest.mark.parametrize("model", [jf.Spikes(4, 2, 2.0), jf.Prior(3, [0, -1, 2], [0.5, 0.2, 0.3])], ids=repr)
def test_a_battery_matches_enumeration(model, procedure):
    n = model.n
    levels = np.array([float(procedure.level(k, n)) for k in range(1, n + 1)] + [1])
    cutoffs = stats.norm.isf(levels / 2)

    def cells(mean, weight):
        """For each gap between cutoffs: its chance, the mean, a p-value, and the loss if rejected."""
        power, risk = np.array([hard_threshold_risk(mean, cutoff) for cutoff in cutoffs]).T
        chances, kept = np.diff(power, prepend=0), np.diff(risk - mean**2 * (1 - power), prepend=0)
        return [
            (weight * c, mean, p * 0.999, k / c)
            for c, p, k in zip(chances, levels, kept, strict=True)
            if c > 0
        ]

    if isinstance(model, jf.Spikes):
        tests = [cells(mean, 1) for mean in (2, 2, 0, 0)]
    else:
        tests = [[cell for pair in zip(model.atoms, model.weights, strict=True) for cell in cells(*pair)]] * n
    outcomes = []
    for combination in itertools.product(*tests):
        chances, means, pvalues, kept = np.array(combination).T
        passes = np.sort(pvalues) <= levels[:n]
        count = (
            passes.cumprod().sum()
            if isinstance(procedure, jf.StepDown)
            else (passes * np.arange(1, n + 1)).max()
        )
        rejected = pvalues <= (levels[count - 1] if count else 0)
        outcomes.append(
            (chances.prod(), np.where(rejected, kept, means**2).sum(), count, (rejected & (means == 0)).sum())
        )
    result = jf.exact(model, procedure)
    for metric, truth in metrics_of(outcomes).items():
        assert_bracketed(result.get(metric), truth, 1e-10)


@pytest.mark.parametrize(
    ("model", "procedure"),
    [
        (jf.NormalSlab(200, 0.2, 1, 2), jf.StepDown(0.3, sides=1)),
        (jf.Spikes(100, 10, 30, sigma=2), jf.Holm(0.3)),
        (jf.Means([0, 2, 0, 2, 0]), jf.BY(0.9)),
        (jf.Means([0, 1, -2, 3]), jf.SoftThreshold(1)),
        (jf.Spikes(50, 5, 3, at="last"), jf.AlphaInvesting(omega=0.5, sides=1)),
    ],
    ids=repr,
)
def test_simulation_agrees_on_every_metric(model, procedure):
    for exact, simulated in zip(
        jf.exact(model, procedure).rows, jf.simulate(model, procedure, 2e5).rows, strict=True
    ):
        assert_near(simulated, exact.estimate, exact.high - exact.low)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (jf.Spikes(100, 5, 10 * x), jf.BH(x)),
        lambda x: (jf.TwoPoint(100, x / 3, 3.0), jf.StepDown(x)),
        lambda x: (jf.Spikes(100, 0, 3.0), jf.SoftThreshold(10 * x)),
        lambda x: (jf.TwoPoint(50, x, 10 * x), jf.AlphaInvesting(jf.Geometric(x / 5), x, x)),
    ],
)
def test_gradients_match_finite_differences(build):
    def figure(x):
        result = jf.exact(*build(x), tolerance=1e-4)
        return result.get("inflation").estimate + result.get("fdr").estimate

    assert jax.grad(figure)(0.3) == pytest.approx((figure(0.3001) - figure(0.2999)) / 2e-4, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "procedure"),
    [
        ("Spikes(10, 1, 3, noise=AR1(0.5))", "BH"),
        ("Spikes(10, 1, 3)", "AlphaInvesting"),
        ("Spikes(10, 1, 3)", "LORD"),
        ("Means([1, 2, 0])", "BH"),
        ("TwoPoint(1e9, 0.1, 4)", "BH"),
    ],
)
def test_no_exact_form_points_to_simulate(cli, model, procedure):
    code, _, err = cli("exact", model, procedure)
    assert (code, err.count("\n")) == (2, 1) and "use simulate" in err


def test_the_command(cli):
    rows = json.loads(cli("exact", "TwoPoint(20, 0.1, 3)", UNIVERSAL, "--format", "json")[1])["rows"]
    assert [jf.Row(**row) for row in rows] == list(jf.exact(jf.TwoPoint(20, 0.1, 3), UNIVERSAL).rows)


def test_extremes():
    assert_bracketed(jf.exact(jf.Spikes(1e15, 0, 0), jf.Bonferroni(0.05)).get("fdr"), -np.expm1(-0.05), 0)
    far, near = (jf.exact(jf.Spikes(100, 10, height), jf.BH(0.1)).get("risk") for height in (1e8, 20))
    assert far.estimate == pytest.approx(near.estimate)


@pytest.mark.parametrize(("w0", "omega"), [(1, 1), (2, 0.5), (3, 0.9), (1.7, 0.3)])
def test_the_bracket_holds_where_the_level_is_capped(w0, omega):
    for rule, level_of in (
        (jf.Universal(), universal_level),
        (jf.Geometric(0.5), lambda w: np.minimum(w / 2, 1)),
    ):
        wealth, chance, rejections = np.array([float(w0)]), np.ones(1), 0
        for _ in range(12):
            level = level_of(wealth)
            rejections += chance @ level
            wealth = np.append(wealth - level, wealth - level + omega)
            chance = np.append(chance * (1 - level), chance * level)
        result = jf.exact(jf.Means(np.zeros(12)), jf.AlphaInvesting(rule, w0, omega))
        assert_bracketed(result.get("rejections"), rejections, 1e-12)
        assert_bracketed(result.get("fwer"), 1 - chance[0], 1e-12)
