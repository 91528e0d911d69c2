import json

import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse


@pytest.mark.parametrize(
    ("bound", "risk"), [(1, 0.4495995), (1.6, 0.5768462), (2, 0.6448009), (4, 0.8150888)]
)
def test_bounded_minimax_risk(bound, risk):
    result = jf.least_favorable(jf.Box(bound))
    assert result.get("risk").estimate == pytest.approx(risk, abs=1e-6) and result.gap < 1e-5
    at_edge = stats.norm.expect(lambda z: (result.estimator(bound + z) - bound) ** 2)
    assert at_edge == pytest.approx(risk, abs=1e-5)
    if bound == 4:
        np.testing.assert_allclose(result.atoms[3:], [0.5985, 2.1264, 4], atol=1e-3)
        np.testing.assert_allclose(2 * result.weights[3:], [0.3670, 0.3994, 0.2336], atol=5e-4)
        assert len(result.plot().axes) == 2


@pytest.mark.slow
def test_a_second_moment_bound_gives_the_normal_prior():
    row = jf.least_favorable(jf.LpBall(2, 0.5)).get("risk")
    assert row.low <= 0.25 / 1.25 <= row.high < row.low + 1e-4


def test_sparse_priors(cli):
    document = json.loads(
        cli("least-favorable", "--within", "L0Ball(1)", "--n", "1e9", "--format", "json")[1]
    )
    risk, asymptotic = (row["estimate"] for row in document["rows"])
    assert asymptotic == pytest.approx(2 * np.log(1e9)) and risk < asymptotic
    assert document["gap"] < 1e-3 * risk
    kinds = [row["figure_kind"] for row in document["rows"]]
    assert kinds == ["computed; lower bound on the minimax risk", "computed; asymptotic formula"]
    assert np.array(document["weights"]) @ (np.array(document["atoms"]) != 0) <= 1e-9 * (1 + 1e-9)


@pytest.mark.parametrize(
    ("kind", "risks"),
    [(jf.SoftThreshold, (0.0612, 0.2039, 0.3288)), (jf.HardThreshold, (0.0729, 0.2676, 0.4497))],
)
def test_minimax_thresholds(kind, risks):
    for count, risk in zip((1, 5, 10), risks, strict=True):
        result = jf.tune(kind(1), 100, within=jf.L0Ball(count), objective="risk")
        assert result.get("risk").estimate / 100 == pytest.approx(risk, abs=1e-4)


def test_tuning_faces_negative_means():
    """Bounded means of either sign, against the closed form of the one-sided risk."""
    means = np.linspace(-1.5, 1.5, 301)

    def worst(t, means):
        gap = t - means
        return np.max(means**2 * stats.norm.cdf(gap) + stats.norm.sf(gap) + gap * stats.norm.pdf(gap))

    rule = jf.HardThreshold(1, sides=1)
    for signs, allowed in (("both", means), ("positive", means[150:])):
        tuned = jf.tune(rule, 1, within=jf.Box(1.5), objective="risk", signs=signs)
        assert tuned.worst.value == pytest.approx(worst(tuned.procedure.t, allowed), rel=1e-4)
        for kinds in (tuned.to_frame().figure_kind, [row["figure_kind"] for row in tuned.to_dict()["rows"]]):
            assert "lower bound" in kinds[0] and all("local optimum" in kind for kind in kinds)
    for unbounded in (rule, jf.AlphaInvesting(sides=1)):
        with pytest.raises(jf.InputError, match="unbounded"):
            jf.tune(unbounded, 5)


@pytest.mark.slow
def test_a_free_form_rule_beats_the_best_geometric_one():
    geometric = jf.tune(jf.AlphaInvesting(jf.Geometric(0.05), 0.5, 0.5), 100)
    for factor in (0.9, 1.1):
        nearby = jf.AlphaInvesting(jf.Geometric(geometric.procedure.rule.psi * factor), 0.5, 0.5)
        assert jf.worst_case(nearby, 100, over="adaptive").value > geometric.worst.value
    free = jf.tune(jf.AlphaInvesting(jf.FreeForm(), 0.5, 0.5), 100)
    assert free.get("inflation").high < geometric.get("inflation").low
    assert repr(parse(repr(free.procedure))) == repr(free.procedure)
    assert free.plot().axes[0].get_xlabel() == "iteration"


@pytest.mark.slow
def test_a_tight_high_moment_bound():
    row = jf.least_favorable(jf.LpBall(4, 0.001)).get("risk")
    assert 0.999e-6 < row.low <= row.high < 1.01e-6
