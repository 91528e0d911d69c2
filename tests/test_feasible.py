import json

import numpy as np
import pytest
from scipy import stats
from scipy.stats import norm

import jaxfdr as jf
from jaxfdr.analytic import induction
from jaxfdr.analytic.adversary import Adversary, Extreme
from jaxfdr.analytic.bellman import policy_totals
from jaxfdr.analytic.refine import refine
from jaxfdr.core.text import parse
from jaxfdr.search.tangents import distinct, find_tangents
from tests.helpers import REFERENCE, UNIVERSAL, Card, assert_near, hard_threshold_risk, universal_level

GEOMETRIC = jf.AlphaInvesting(jf.Geometric(0.01), 0.5, 0.5)
ONE_SIDED = jf.AlphaInvesting(jf.Geometric(0.3), 0.5, 0.5, sides=1)


@pytest.mark.accuracy
@pytest.mark.parametrize(
    "case", REFERENCE["adaptive"] + REFERENCE["two_rules"], ids=lambda case: case["procedure"]
)
@pytest.mark.slow
def test_reference_values(case):
    procedure, versus = parse(case["procedure"]), parse(case.get("versus", "None"))
    for each in case["support"]:
        a, b, truth, change = each.values()
        row = jf.support(procedure, case["n"], (a, b), versus=versus).get("support")
        assert row.estimate == pytest.approx(truth, rel=1e-3)
        assert row.low - abs(change) <= truth <= row.high + abs(change)
    if "inflation" in case:
        row = jf.worst_case(procedure, case["n"], over="adaptive").get("inflation")
        assert row.low <= case["inflation"] <= row.high
        assert row.high - row.low <= 2e-3 * row.estimate


def test_one_test_is_the_hull_of_a_curve():
    cutoff = norm.isf(universal_level(1.0) / 2)
    means = np.linspace(0, 8, 401)
    curve = np.array([[min(mean**2, 1), hard_threshold_risk(mean, cutoff)[1]] for mean in means])
    result = jf.feasible_set(jf.AlphaInvesting(w0=1), 1)
    reach = (result.boundary * result.directions).sum(1)
    np.testing.assert_allclose(reach, (result.directions @ curve.T).max(1), atol=1e-3)


def cross(first, second):
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"versus": jf.HardThreshold(2)},
        {"versus": GEOMETRIC, "tolerance": 1e-2},
        {"measure": "rejections"},
    ],
    ids=repr,
)
@pytest.mark.slow
def test_the_polygons_agree_and_hold_every_two_point_model(options):
    result = jf.feasible_set(UNIVERSAL, 30, **options)
    edges = np.roll(result.outer, -1, 0) - result.outer
    inside = np.vstack([result.boundary, *(result.two_point_path(height) for height in (0.5, 3, 20))])
    assert cross(edges[:, None], inside - result.outer[:, None]).min() > -1e-7
    angles = np.linspace(0, 2 * np.pi, 500)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    furthest = result.boundary[(normals @ result.boundary.T).argmax(1)]
    gaps = (normals @ result.outer.T).max(1) - (normals * furthest).sum(1)
    assert np.all(gaps < 4 * result.tolerance * (abs(normals) * (1 + furthest)).sum(1))
    assert len(result.plot(heights=[3]).axes) == 2


def test_a_two_point_path_is_the_exact_risk():
    pair = jf.feasible_set(UNIVERSAL, 30, versus=jf.HardThreshold(2)).two_point_path(3, [0.2])[0]
    exact = jf.exact(jf.TwoPoint(30, 0.2, 3), [jf.HardThreshold(2), UNIVERSAL])
    np.testing.assert_allclose(pair, [exact.get("risk", k).estimate for k in (0, 1)], rtol=1e-4)


@pytest.mark.parametrize(("n", "versus"), [(200, None), (40, GEOMETRIC)])
@pytest.mark.slow
def test_simulating_the_worst_process_gives_its_risks(n, versus):
    worst = jf.worst_case(UNIVERSAL, n, over="adaptive", versus=versus)
    simulated = jf.simulate(parse(repr(worst.model)), [UNIVERSAL, versus or UNIVERSAL], 50_000)
    assert_near(simulated.get("risk", 0), worst.get("risk").estimate)
    if versus is None:
        assert_near(simulated.get("oracle_risk", 0), worst.get("oracle_risk").estimate)
        assert_near(simulated.get("inflation", 0), worst.value)
    else:
        assert_near(simulated.get("risk", 1), worst.get("versus_risk").estimate)
    assert worst.plot().axes[0].get_ylabel() == "wealth"


def assert_lands(model, point, tolerance, replicates=100_000):
    """A simulation of the model, as it prints, gives `point` within 4 standard errors and the tolerance."""
    simulated = jf.simulate(parse(repr(model)), [model.versus or model.against, model.against], replicates)
    x = simulated.get("oracle_risk" if model.versus is None else model.measure, 0)
    for row, truth in zip((x, simulated.get(model.measure, 1)), point, strict=True):
        assert abs(row.estimate - truth) <= 4 * row.stderr + tolerance * (1 + truth), f"{row} is not {truth}"


@pytest.mark.parametrize(
    ("rule", "n", "options"),
    [
        (jf.AlphaInvesting(omega=0.2), 5, {}),
        pytest.param(jf.AlphaInvesting(jf.Geometric(0.1), 0.5, 0.5), 30, {}, marks=pytest.mark.slow),
        pytest.param(UNIVERSAL, 10, {"versus": GEOMETRIC, "tolerance": 1e-2}, marks=pytest.mark.slow),
        pytest.param(
            ONE_SIDED, 10, {"versus": jf.RIC(sides=1), "measure": "rejections"}, marks=pytest.mark.slow
        ),
    ],
    ids=repr,
)
def test_every_boundary_point_is_reached_by_its_process(rule, n, options):
    result = jf.feasible_set(rule, n, **options)
    for index, point in enumerate(result.boundary):
        assert_lands(result.process(index), point, 2 * result.tolerance, 400_000)


def test_a_process_counts_the_oracles_rejections_as_the_set_does():
    """The rule rejects most, while the oracle never does, under means just short of 1."""
    process = jf.AdaptiveMeans(10, UNIVERSAL, (-100, 1), measure="rejections")
    assert 0.999 < process.table()[1].max() < 1 and process.reached(1e-3).values[0] == 0


def test_where_processes_tie_the_point_of_support_is_a_reachable_one():
    rule = jf.AlphaInvesting(omega=0.2)
    found = jf.feasible_set(rule, 5)
    for direction in found.directions:
        value, x, y = jf.support(rule, 5, direction).rows
        point = np.array([x.estimate, y.estimate])
        assert max(x.high - x.low, y.high - y.low) <= 2e-3 * (1 + point.max())
        assert abs(direction @ point - value.estimate) <= 1e-3 * abs(direction) @ (1 + point)
        reaches = (found.directions * found.boundary).sum(1)
        assert np.all(found.directions @ point - reaches <= 1e-3 * abs(found.directions) @ (1 + point))


@pytest.mark.slow
def test_one_one_sided_test_faces_both_signs():
    rule = jf.AlphaInvesting(jf.Geometric(0.3), 0.5, 0.5, sides=1)
    means = np.linspace(-20, 20, 40_001)

    def risk(cutoff):
        gap = cutoff - means
        return means**2 * norm.cdf(gap) + norm.sf(gap) + gap * norm.pdf(gap)

    own, rival = risk(norm.isf(0.15)), risk(0.2)
    for a, b in ((1, -1), (1, -1.1), (-1, 1), (-1.2, 1), (0, -1)):
        row = jf.support(rule, 1, (a, b), versus=jf.HardThreshold(0.2, sides=1)).get("support")
        assert row.estimate == pytest.approx(np.max(a * rival + b * own), abs=1e-3)
    assert jf.support(rule, 1, (0, -1)).get("risk").estimate == pytest.approx(own.min(), abs=1e-3)
    assert own.min() < own[means >= 0].min() - 0.01


@pytest.mark.slow
def test_a_one_sided_set_of_risks_is_unbounded_and_its_rejections_are_not():
    for refused in (
        lambda: jf.feasible_set(ONE_SIDED, 10),
        lambda: jf.feasible_set(ONE_SIDED, 10, versus=jf.RIC(sides=1)),
        lambda: jf.support(ONE_SIDED, 10, (-3, 1)),
        lambda: jf.support(ONE_SIDED, 10, (-0.9, 1), versus=jf.RIC(sides=1)),
        lambda: jf.AdaptiveMeans(10, ONE_SIDED, (0, 1)),
        # The rival's level can reach 1, where it keeps the mean that the rule loses.
        lambda: jf.support(
            ONE_SIDED, 10, (-3, 1), versus=jf.AlphaInvesting(jf.Geometric(0.9), 2, 1, sides=1)
        ),
    ):
        with pytest.raises(jf.InputError, match=r'unbounded.*signs="positive"'):
            refused()
    both, positive = (
        jf.feasible_set(ONE_SIDED, 10, measure="rejections", signs=signs) for signs in ("both", "positive")
    )
    # Means of 0 reject least among the positive ones, and very negative means never reject.
    nulls = jf.exact(jf.Spikes(10, 0, 0), ONE_SIDED).get("rejections").estimate
    assert positive.get("min_rejections").estimate == pytest.approx(nulls, abs=1e-3)
    assert both.get("min_rejections").estimate == pytest.approx(0, abs=1e-6)
    assert "at least 0" in positive.rows[0].model and "at least 0" not in both.rows[0].model


@pytest.mark.slow
def test_a_one_sided_rival_bounds_the_worst_ratio():
    rival = jf.HardThreshold(1.5, sides=1)
    worst, positive = (
        jf.worst_case(ONE_SIDED, 10, over="adaptive", versus=rival, signs=signs)
        for signs in ("both", "positive")
    )
    assert worst.value > 1.01 * positive.value
    point = [worst.get(name).estimate for name in ("versus_risk", "risk")]
    assert_lands(worst.model, point, 1e-3)
    assert (1 + point[1]) / (1 + point[0]) == pytest.approx(worst.value, rel=2e-3)
    assert worst.plot().axes[0].get_ylabel() == "wealth"


@pytest.mark.slow
def test_rows_say_when_the_tolerance_is_not_met():
    rule = jf.AlphaInvesting(omega=0.2)
    assert set(jf.feasible_set(rule, 5).to_frame().figure_kind) == {"computed"}
    assert "tolerance not met" in jf.support(rule, 5, (-3, 1), tolerance=1e-9).rows[0].figure_kind


class Disc:
    """The unit disc. Coarse grids find each tangent line, but slide the point at 45 degrees along it."""

    def support(self, normal, allowed):
        def evaluate(size):
            slide = 0.2 * size * (size < 4 and np.allclose(normal, 0.5**0.5))
            return Extreme(1, *(normal + slide * np.array([-normal[1], normal[0]])))

        return refine(evaluate, range(1, 9), lambda values: np.array(allowed(Extreme(*values))))


def test_a_point_that_slides_out_of_the_set_is_found_again():
    def landing(tangent, slide):
        along = np.array([-tangent.normal[1], tangent.normal[0]])
        return tangent._replace(point=tangent.normal + slide * along, slide=slide)

    tangents = find_tangents(Disc(), 1e-3, landing, lambda _: None)
    vertices = np.array([each.point for each in distinct(tangents)])
    np.testing.assert_allclose(np.hypot(*vertices.T), 1, atol=1e-3)
    midpoints = (vertices + np.roll(vertices, 1, axis=0)) / 2
    assert np.hypot(*midpoints.T).min() > 1 - 3e-3


def test_a_straight_edge_gives_no_negative_risk():
    assert jf.feasible_set(jf.AlphaInvesting(omega=0.2), 5).boundary.min() >= 0


def test_the_command(cli):
    document = json.loads(cli("feasible-set", UNIVERSAL, "--n", 30, "--format", "json")[1])
    np.testing.assert_array_equal(document["boundary"], jf.feasible_set(UNIVERSAL, 30).boundary)
    code, _, err = cli("feasible-set", "BH", "--n", 30)
    assert code == 2 and "AlphaInvesting" in err
    assert cli("feasible-set", ONE_SIDED, "--n", 3, "--direction", 0, 1, "--signs", "positive")[0] == 0


def test_following_a_policy_agrees_with_every_path_and_compiles_once(x64, compilations):
    def by_paths(process, test, wealth):
        if test == process.n:
            return np.zeros(2)
        mean, level = float(process.mean_at(test, [wealth])), 0.1 * wealth
        edge = stats.norm.isf(level / 2)
        gaps = np.array([edge - mean, edge + mean])
        power = stats.norm.sf(gaps).sum()
        risk = mean**2 * (1 - power) + power + gaps @ stats.norm.pdf(gaps)
        missed, rejected = (by_paths(process, test + 1, wealth - level + gain) for gain in (0, 0.5))
        return np.array([min(mean**2, 1), risk]) + (1 - power) * missed + power * rejected

    rule = jf.AlphaInvesting(jf.Geometric(0.1), 0.5, 0.5)
    first, second = (jf.AdaptiveMeans(n, rule, (-1.5, 1), grid=grid) for n, grid in ((4, 32), (5, 64)))
    first.reached(1e-9)
    compilations.clear()
    np.testing.assert_allclose(second.reached(1e-9).values, by_paths(second, 0, 0.5), rtol=1e-7)
    assert not compilations


def test_every_grid_of_one_rule_runs_in_one_compiled_program(x64, compilations):
    """A policy that is kept in several stretches must be the one that reaches the point."""
    adversary = Adversary(jf.AlphaInvesting(omega=0.5), 601)
    adversary.point((-3, 1), 32)
    compilations.clear()
    point, policy = adversary.point((-3, 1), 512), adversary.policy((-3, 1), 512)
    assert not compilations
    np.testing.assert_allclose(policy_totals(adversary.bellman(512), policy), point, rtol=1e-6)


def test_the_shapes_for_a_gpu_give_the_same_point(x64, monkeypatch):
    adversary = Adversary(ONE_SIDED, 20, measure="rejections")
    by_blocks = induction.best_point(adversary.bellman(64), (-1, 1), 20)
    monkeypatch.setattr(induction, "current_device", Card)
    np.testing.assert_allclose(induction.best_point(adversary.bellman(64), (-1, 1), 20), by_blocks, rtol=1e-9)
