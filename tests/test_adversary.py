"""The search over dependence, audits, and tuning under promises."""

import functools
import json
import shlex
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.core.text import parse
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.audit import _Trial
from jaxfdr.search.dependence import surrogate
from jaxfdr.search.dependence.arrangement import MOST_GROUPS, Arrangement
from jaxfdr.search.dependence.objective import RacedObjective
from jaxfdr.search.dependence.space import DependenceSpace
from jaxfdr.search.objective import CAREFUL
from jaxfdr.search.parameters import Parameters
from jaxfdr.search.problem import Problem
from jaxfdr.search.wording import in_python
from jaxfdr.study.reading import read_study
from jaxfdr.study.user_code import user_code
from tests import faulty_rules
from tests.helpers import REFERENCE, assert_mean_near, assert_near

RECORDS = REFERENCE["worst_dependence"]


def pvalues_under(model, replicates):
    """Plain NumPy draws of a model with one factor, and which tests are null."""
    rng = np.random.default_rng(0)
    means, loadings = (np.repeat(each, model.sizes) for each in (model.means, model.loadings))
    shared, own = rng.normal(size=(replicates, 1)), rng.normal(size=(replicates, model.n))
    return 2 * stats.norm.sf(abs(means + loadings * shared + np.sqrt(1 - loadings**2) * own)), means == 0


@pytest.mark.parametrize("record", [RECORDS[0], RECORDS[4], RECORDS[5]], ids=lambda record: str(record["n"]))
def test_the_smooth_fdr_is_near_the_simulated_one(x64, record):
    model, procedure = parse(record["model"]), parse(record["procedure"])
    z = np.linspace(-6, 6, 1201)
    sizes, means, loadings = (np.insert(each, 1, 0) for each in (model.sizes, model.means, model.loadings))
    arrays = map(np.float32, (sizes, means[:, None] + np.outer(loadings, z), np.sqrt(1 - loadings**2)))
    smooth = jax.jit(surrogate.smooth_fdr, static_argnums=4)
    given_z = smooth(*arrays, surrogate.Ranks.of(procedure, model.n), procedure.sides)
    assert np.average(given_z, weights=stats.norm.pdf(z)) == pytest.approx(record["fdr"][0], rel=3e-3)


@pytest.mark.slow
def test_a_record_is_met_by_a_short_call():
    record = RECORDS[0]
    worst = jf.worst_case(jf.BH(0.05), record["n"], objective="fdr", dependence="factor", starts=1)
    assert worst.value - 0.05 >= 0.98 * (record["fdr"][0] - 0.05)
    assert len(repr(worst.model)) < 100 and repr(parse(repr(worst.model))) == repr(worst.model)
    assert repr(worst).startswith("The largest FDR found for BH(q=0.05) on 300 tests is 0.0501")


@pytest.mark.parametrize(
    ("procedure", "options"),
    [
        (jf.BH(), {"dependence": "factor"}),
        (jf.BH(sides=1), {"dependence": "equicorrelated", "within": jf.L0Ball(3)}),
        (jf.LOND(), {"dependence": "factor", "within": jf.LpBall(1, 0.2), "signs": "positive"}),
        (jf.LOND(sides=1), {"signal": 2.5, "within": jf.L0Ball(2)}),
    ],
)
@pytest.mark.parametrize("n", [1, 7, 1000])
def test_every_start_and_move_is_a_model_that_was_asked_for(procedure, options, n):
    problem = Problem(procedure, n, "groups", objective="fdr", **options)
    space, rng = DependenceSpace(problem, 0), np.random.default_rng(n)
    points = [row[k] for row in space.starts() for k in rng.integers(len(row), size=2)]
    for _ in range(2):
        points = [space.projected(each) for each in points]
        for point in points:
            model, means = space.member(point), np.repeat(point.means, point.sizes.astype(int))
            assert model.n == n and model.sizes.all() and len(model.sizes) <= MOST_GROUPS + 1
            assert np.count_nonzero(means) <= problem.most_spikes
            assert problem.within.cost(abs(means)).mean() <= problem.within.budget(n) * (1 + 1e-9)
            assert "signal" not in options or set(abs(means)) <= {0, 2.5}
            assert "signs" not in options or means.min() >= 0
            assert problem.dependence == "factor" or len(set(model.loadings)) == 1
            assert problem.dependence != "none" or not model.loadings.any()
        points = [space.neighbours(each, 0.25, rng)[0] for each in points]


def test_an_audit_finds_that_storey_fails_under_correlation(cli, tmp_path):
    arguments = "Storey(0.05)", "--n", 100, "--fdr", 0.05, "--dependence", "equicorrelated"
    code, out, _ = cli("audit", *arguments, "--format", "json", "--plot", tmp_path / "audit.png")
    verdict = json.loads(out)
    row = SimpleNamespace(**verdict["rows"][0])
    assert code == 1 and verdict["violated"] and verdict["answer"].startswith("Violation")
    assert row.low > 0.1 and (tmp_path / "audit.png").stat().st_size
    again = json.loads(cli(*shlex.split(verdict["command"])[1:], "--format", "json")[1])
    assert again["rows"][0]["estimate"] == row.estimate

    pvalues, is_null = pvalues_under(parse(row.model), 4000)
    above = (pvalues >= 0.5).sum(1)
    shares = np.where(above, (above + 1) / 50, 1)
    found = [
        (p <= 0.5) & (stats.false_discovery_control(p) * share <= 0.05)
        for p, share in zip(pvalues, shares, strict=True)
    ]
    assert_mean_near(row, [(each & is_null).sum() / max(each.sum(), 1) for each in found])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fills_a_plate", "grows_clusters"])
def test_an_audit_finds_a_narrow_fault(name):
    rule, claim = faulty_rules.FAULTS[name]
    verdict = jf.audit(rule, 100, **claim)
    assert verdict.violated and len(verdict.model.sizes) == 2
    again = eval(verdict.reproduce, {"simulate": jf.simulate, "Groups": jf.Groups, name: rule})
    assert again.get(*claim).estimate == verdict.value


@pytest.mark.slow
def test_an_audit_does_not_accuse_a_rule_that_is_exactly_at_its_claim(cli):
    code, out, _ = cli("audit", "BH(0.05)", "--n", 100, "--fdr", 0.05)
    assert code == 0 and out.startswith("No violation found") and "That is no proof" in out


def cut_off(pvalues, alpha=0.5):
    return pvalues <= alpha


def test_a_procedure_is_spelt_out_only_if_that_would_run():
    for rule in (cut_off, jax.jit(cut_off), jf.Function(cut_off, sides=1), jf.ELOND(lag=[0, 1])):
        text = in_python(require_procedure(rule))
        assert repr(require_procedure(eval(text, vars(jf) | {"cut_off": cut_off}))) == text
    for rule in (functools.partial(cut_off, alpha=0.2), lambda p: p < 0.1, jf.LOND(finish=[3000] * 3000)):
        assert in_python(require_procedure(rule)) is None


@pytest.mark.slow
def test_the_lines_of_an_audit_run_when_its_rule_prints_as_a_digest(cli, tmp_path):
    (module := tmp_path / "mine.py").write_text("def halves(j):\n    return 0.5**j\n")
    arguments = "LOND(0.5, gamma=halves)", "--n", 2, "--fdr", 0.05, "--module", module
    verdict = json.loads(cli("audit", *arguments, "--format", "json")[1])
    again = json.loads(cli(*shlex.split(verdict["command"])[1:], "--format", "json")[1])
    in_session = eval(verdict["reproduce"], vars(jf) | {"procedure": jf.LOND(0.5, gamma=lambda j: 0.5**j)})
    assert again["rows"][0]["estimate"] == verdict["rows"][0]["estimate"] == in_session.get("fdr").estimate


def test_the_margin_keeps_the_chance_of_a_false_alarm():
    """For a familywise rate, whose count of errors is binomial, that chance is known exactly."""
    objective = RacedObjective(Problem(jf.Holm(), 10, "groups", objective="fwer"), 0)
    for claim, replicates in [(0.05, 1024), (0.001, 1024), (0.5, 30_000), (0.99, 30_000)]:
        chance = 0
        for errors in range(int(claim * replicates), min(int(claim * replicates) + 700, replicates + 1)):
            share = errors / replicates
            row = SimpleNamespace(stderr=np.sqrt(share * (1 - share) / (replicates - 1)))
            run = SimpleNamespace(get=lambda _, row=row: row, replicates=replicates)
            if share - _Trial(objective, claim)._margin(run, Arrangement.of([10], [0])) > claim:
                chance = stats.binom.sf(errors - 1, replicates, claim)
                break
        assert 0 < chance < 0.001 / 12


def test_the_least_power_is_that_of_a_lone_signal():
    worst = jf.worst_case(jf.Holm(0.05), 10, objective="power", signal=2, starts=1)
    cutoff = stats.norm.isf(0.0025)
    alone = stats.norm.sf(cutoff - 2) + stats.norm.sf(cutoff + 2)
    assert worst.model.sizes.tolist() == [9, 1] and alone <= worst.value < 1.005 * alone
    assert "upper bound" in worst.rows[0].figure_kind and repr(worst).startswith("The least power")


@pytest.mark.slow
def test_opposite_loadings_are_found_for_a_metric_of_the_users():
    def any_error(rejected, is_null):
        return (rejected & is_null).any()

    # Two one-sided tests that never reject together.
    worst = jf.worst_case(jf.Uncorrected(0.3, sides=1), 2, objective=any_error, dependence="factor", starts=1)
    assert_near(worst.rows[0], 0.6)
    assert np.dot(*worst.model.loadings) < -0.8
    assert len(worst.plot().axes) == 3


@pytest.mark.slow
def test_tuning_finds_the_level_that_keeps_a_promise():
    tuned = jf.tune(jf.Uncorrected(0.2), 10, subject_to={"fwer": 0.05})
    sidak = 1 - 0.95**0.1
    assert 0.96 * sidak < tuned.procedure.alpha <= sidak
    assert tuned.rows[0].metric == "power" and tuned.promises["fwer"].value <= 0.05
    assert repr(tuned).startswith(f"{tuned.procedure} is the best setting")


@pytest.mark.slow
def test_tuning_goes_up_to_the_edge_of_a_steep_rate():
    tuned = jf.tune(jf.HardThreshold(1), 2, subject_to={"mfdr": 0.05})
    false_rejections = 4 * stats.norm.sf(tuned.procedure.t)  # under the global null, which is the worst
    assert 0.97 * 0.05 < false_rejections / (1 + false_rejections) <= 0.05


def test_the_settings_of_a_function_can_be_tuned(x64):
    def bonferroni(pvalues, alpha=0.2, least=1):
        return pvalues <= alpha / max(len(pvalues), least)

    space = Parameters(bonferroni, None)
    assert space.names == ["alpha"]
    assert jf.apply(space.member(np.zeros(1)), [0.24, 0.26]).rejected.tolist() == [True, False]  # alpha = 1/2


def test_a_rule_that_refuses_every_model_says_why(x64):
    objective = RacedObjective(Problem(jf.LocalFDR(null="empirical"), 10, "groups", objective="fdr"), 0)
    with pytest.raises(jf.InputError, match="fewer than 200 tests"):
        objective.scores([Arrangement.of([10], [0])], CAREFUL)


def test_no_part_of_a_gamma_can_be_moved_alone():
    rule = jf.LORD(gamma=0.5 / np.arange(1, 1001) ** 2)
    for name in ("table", "weights"):
        with pytest.raises(jf.InputError, match="Unknown parameter"):
            jf.tune(rule, 5, name)
        with pytest.raises(jf.InputError, match="names no number"):
            jf.solve(jf.Spikes(5, 1, 3), rule, f"{name}[0]", power=0.5)


def test_a_study_checks_its_promises(tmp_path):
    study = 'task = "tune"\nprocedures = "BH(0.1)"\n[options]\nn = 10\nsubject_to = { fdr = 0.05 }\n'
    (path := tmp_path / "study.toml").write_text(study + 'under = "Spikes(20, 1, 3)"')
    with pytest.raises(jf.InputError, match="20 tests"):
        jf.dry_run(path)


@pytest.mark.parametrize(
    ("task", "options", "usual", "other"),
    [
        ("tune", "", "risk", "inflation"),
        ("tune", "subject_to = { fwer = 0.05 }", "power", "fwer"),
        ("worst_case", 'objective = "fwer"', "fwer", "rejections"),
    ],
)
def test_a_study_can_plot_the_rows_that_its_search_gives(tmp_path, task, options, usual, other):
    text = f'task = "{task}"\nprocedures = "BH(q)"\ngrid.q = [0.1, 0.2]\n[options]\nn = 4\n{options}\n'
    (path := tmp_path / "s.toml").write_text(
        f'{text}[[plots]]\nx = "q"\n[[plots]]\nx = "q"\nmetrics = "{other}"'
    )
    with user_code(None) as code:
        assert [plot.metrics for plot in read_study(path, code).plots] == [[usual], [other]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audit", "BH"], "none was given"),
        (["audit", "BH", "--fdr", 5], "claimed fdr must be"),
        (["audit", "BH", "--fwer", 0], "claimed fwer must be"),
        (["audit", "BH", "--fdr", 0.1, "--fwer", 0.1], "2 were given"),
        (["audit", "BH", "--fdr", 0.1, "--dependence", "factors"], "did you mean factor?"),
        (["worst-case", "BH", "--objective", "power"], "give signal="),
        (["worst-case", "BH", "--dependence", "factor", "--noise", "AR1(0.5)"], "not both"),
        (["worst-case", "BH", "--dependence", "factor", "--over", "prior"], "over cannot be"),
        (["worst-case", "BH", "--signal", 3, "--within", "Box(2)"], "L0Ball"),
        (["tune", "BH", "--subject-to", "fdr"], "such as fdr=0.05"),
        (["tune", "BH", "--subject-to", "fdr=2"], "limit on fdr"),
        (["tune", "BH", "--subject-to", "power=0.8"], "upper limits"),
        (["tune", "BH", "--subject-to", "fdr=0.1", "--under", "Spikes(20, 1, 3)"], "20 tests"),
        (["tune", "BH", "--under", "Spikes(10, 1, 3)"], "subject_to"),
    ],
)
def test_bad_questions_get_one_sentence(cli, arguments, cause):
    code, out, err = cli(*arguments, "--n", 10)
    assert (code, out, err.count("\n")) == (2, "", 1) and cause in err
