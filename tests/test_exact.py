import itertools
import json

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxfdr as jf
from jaxfdr.analytic.quadrature import normal_expectation
from jaxfdr.analytic.recipes import Chain, bracketed_totals
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.core.text import parse
from jaxfdr.planner import exact_obstacle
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
        pytest.param(
            lambda x: (jf.Spikes(20, 5, 10 * x, noise=jf.Equicorrelated(x)), jf.BH(x)), marks=pytest.mark.slow
        ),
        pytest.param(
            lambda x: (jf.Groups([20, 3], [0, 3.0], x * np.array([1, -2])), jf.Bonferroni(x)),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda x: (jf.TwoPoint(20_000, x / 3, 3.7), jf.BH(x)), marks=pytest.mark.slow),
        lambda x: (jf.Spikes(100, 0, 3.0), jf.SoftThreshold(10 * x)),
        lambda x: (jf.TwoPoint(50, x, 10 * x), jf.AlphaInvesting(jf.Geometric(x / 5), x, x)),
    ],
)
@pytest.mark.slow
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
        ("TwoPoint(1e9, 0.1, 4, noise=Equicorrelated(0.5))", "BH"),
        ("Spikes(10, 1, 3, noise=Equicorrelated(1))", "BH"),
        ("NormalSlab(10, 0.1, 3, 1, noise=Equicorrelated(0.5))", "Bonferroni"),
        ("Groups([5, 5], [0, 3], [0.5, 0.5])", "AlphaInvesting"),
        ("Groups([5, 5, 5], [0, 0, 3], [0.1, 0.5, 0.5])", "BH"),
        ("Groups([5, 5], [0, 3], [[0.1, 0.5], [0.5, 0.1]])", "Bonferroni"),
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
@pytest.mark.slow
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


@pytest.mark.parametrize(
    "model",
    [
        jf.TwoPoint(20_000, 0.1, 3.7),
        jf.Spikes(5000, 500, 3.7),
        pytest.param(jf.TwoPoint(1e6, 0.1, 3.7), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_a_long_chain_gives_the_known_fdr(model):
    row = jf.exact(model, jf.BH(0.1)).get("fdr")
    assert_bracketed(row, 0.09, 0)
    assert row.high - row.low < 1e-9


def plain_chain(n, power, steps_up):
    """The expected rejections, from binomial moves among all counts. `power` starts at rank 0."""
    counts, total = np.arange(n + 1), 0
    mass = stats.binom.pmf(counts, n, power[n if steps_up else 1])
    for rank in range(n, 0, -1) if steps_up else range(1, n + 1):
        stops = counts >= rank if steps_up else counts < rank
        total += mass[stops] @ np.minimum(counts[stops], rank)
        held = counts[~stops & (mass > 1e-18)][:, None]
        if steps_up:
            move = stats.binom.pmf(counts[None], held, power[rank - 1] / power[rank])
        else:
            hazard = (power[min(rank + 1, n)] - power[rank]) / (1 - power[rank])
            move = stats.binom.pmf(counts[None] - held, n - held, hazard)
        mass = mass[held[:, 0]] @ move
    return total + (0 if steps_up else n * mass.sum())


@pytest.mark.parametrize("rule", [jf.BH, jf.StepDown])
def test_skipping_states_changes_no_figure(rule):
    n, cutoffs = 400, stats.norm.isf(0.2 * np.arange(401) / 800)
    power = stats.norm.sf(cutoffs) + (stats.norm.sf(cutoffs - 4) + stats.norm.sf(cutoffs + 4)) / 2
    row = jf.exact(jf.TwoPoint(n, 0.5, 4), rule(0.2)).get("rejections")
    assert_bracketed(row, plain_chain(n, power, rule is jf.BH), 0)


def test_what_a_narrow_window_skips_is_in_the_bracket():
    with jax.enable_x64(True):
        model, rule = with_array_leaves((jf.TwoPoint(3000, 0.3, 3), jf.StepDown(0.2)))
        (full, _), (rough, errors) = (
            np.asarray(bracketed_totals(Chain.for_law(model, rule, odds), model, rule)) for odds in (46, 3)
        )
    assert np.all(np.abs(rough - full) <= errors) and abs(rough[1] - full[1]) > 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("procedure", [jf.Bonferroni(0.5), jf.BH(0.5), jf.AlphaInvesting()], ids=repr)
def test_groups_are_their_means_in_order(procedure):
    sizes, means = [2, 0, 3, 1, 2], [1.0, 9.0, -3.0, 1.0, -3.0]
    models = jf.Groups(sizes, means, sigma=2), jf.Means(np.repeat(means, sizes), sigma=2)
    grouped, listed = ([row.estimate for row in jf.exact(each, procedure).rows] for each in models)
    assert grouped == pytest.approx(listed, rel=1e-9)


@pytest.mark.parametrize(("n", "rho"), [(10, 0.3), (1e12, 0.5), (1e6, 0.9999)])
def test_a_factor_matches_scipy_however_sharp(n, rho):
    cutoff = stats.norm.isf(0.05 / n / 2)

    def any_false(z):
        gaps = (cutoff + np.array([-z, z]) * rho**0.5) / (1 - rho) ** 0.5
        return 2 * stats.norm.pdf(z) * -np.expm1(n * np.log1p(-min(stats.norm.sf(gaps).sum(), 1 - 1e-16)))

    fwer = integrate.quad(any_false, 0, 14, points=cutoff + np.array([-1, -0.1, 0]), epsabs=0, limit=200)[0]
    result = jf.exact(jf.Spikes(n, 0, 0, noise=jf.Equicorrelated(rho)), jf.Bonferroni(0.05))
    assert_bracketed(result.get("fwer"), fwer, 0)
    assert_bracketed(result.get("rejections"), 0.05, 0)
    assert result.get("fwer").estimate == pytest.approx(fwer, rel=1e-3)


@pytest.mark.parametrize("rule", [jf.SoftThreshold(1.5), jf.HardThreshold(1, sides=1)], ids=repr)
def test_a_factor_leaves_a_single_step_risk_alone(rule):
    sizes, means = [50, 3, 4], [0, 3, -1]
    risk = jf.exact(jf.Groups(sizes, means, sigma=2), rule).get("risk").estimate
    assert_bracketed(jf.exact(jf.Groups(sizes, means, [0.3, -0.99, 0], sigma=2), rule).get("risk"), risk, 0)


@pytest.mark.parametrize("step", np.linspace(-2.9, 4, 7))
def test_the_quadrature_brackets_a_jump(step):
    def jump(values):
        return np.stack([values > step, 0 * values], 1)[:, :, None]

    _, _, mean, error = normal_expectation(jump, lambda _: np.ones(1), 1e-3)
    assert abs(mean - stats.norm.sf(step)) <= error <= 1e-3 * mean + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "procedure"),
    [
        (jf.Groups([20, 5, 10], [0, 3, 0], [0.3, -0.95, 0.3]), jf.BH(0.2)),
        (jf.Groups([20, 10], [0, 0], [0.9, -0.5]), jf.Hochberg(0.3, sides=1)),
        (jf.Prior(200, [0, -2, 4], [0.8, 0.1, 0.1], noise=jf.Equicorrelated(0.7)), jf.StepDown(0.2)),
        (jf.Groups([10, 15, 5], [1, 3, 1]), jf.StepDown(0.2)),
    ],
    ids=repr,
)
def test_chains_on_groups_and_factors_match_simulation(model, procedure):
    simulated = jf.simulate(model, procedure, 4e5, method="dense")
    for row in jf.exact(model, procedure).rows:
        if not np.isnan(row.estimate):
            assert_near(simulated.get(row.metric), row.estimate, row.high - row.low)


def test_a_search_does_not_integrate_over_a_factor():
    assert exact_obstacle(jf.Spikes(10, 1, 3, noise=jf.Equicorrelated(0.5)), jf.Bonferroni())
