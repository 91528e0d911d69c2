import json

import numpy as np
import pytest
from scipy.stats import norm

import jaxfdr as jf
from jaxfdr.analytic.adversary import Extreme
from jaxfdr.analytic.refine import refine
from jaxfdr.analytic.tangents import distinct, find_tangents
from jaxfdr.text import parse
from tests.helpers import REFERENCE, UNIVERSAL, assert_near, hard_threshold_risk, universal_level

GEOMETRIC = jf.AlphaInvesting(jf.Geometric(0.01), 0.5, 0.5)


@pytest.mark.accuracy
@pytest.mark.parametrize(
    "case", REFERENCE["adaptive"] + REFERENCE["two_rules"], ids=lambda case: case["procedure"]
)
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


def test_the_process_behind_a_boundary_point():
    result = jf.feasible_set(UNIVERSAL, 30)
    index = len(result.boundary) * 2 // 3
    assert_near(jf.simulate(result.process(index), UNIVERSAL, 20_000).get("risk"), result.boundary[index, 1])


class Disc:
    """The unit disc. Coarse grids find each tangent line, but slide the point at 45 degrees along it."""

    def support(self, normal, allowed):
        def evaluate(size):
            slide = 0.5 * (size < 4 and np.allclose(normal, 0.5**0.5))
            return Extreme(1, *(normal + slide * np.array([-normal[1], normal[0]])))

        return refine(evaluate, range(1, 9), lambda values: np.array(allowed(Extreme(*values))))


def test_a_point_that_slides_out_of_the_set_is_found_again():
    vertices = np.array([each.point for each in distinct(find_tangents(Disc(), 1e-3, lambda _: None))])
    np.testing.assert_allclose(np.hypot(*vertices.T), 1)
    midpoints = (vertices + np.roll(vertices, 1, axis=0)) / 2
    assert np.hypot(*midpoints.T).min() > 1 - 3e-3


def test_a_straight_edge_gives_no_negative_risk():
    assert jf.feasible_set(jf.AlphaInvesting(omega=0.2), 5).boundary.min() >= 0


def test_the_command(cli):
    document = json.loads(cli("feasible-set", UNIVERSAL, "--n", 30, "--format", "json")[1])
    np.testing.assert_array_equal(document["boundary"], jf.feasible_set(UNIVERSAL, 30).boundary)
    code, _, err = cli("feasible-set", "BH", "--n", 30)
    assert code == 2 and "AlphaInvesting" in err
