import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import jaxfdr as jf
from jaxfdr.core import memo
from jaxfdr.core.named_metrics import require_metric
from jaxfdr.core.text import parse
from jaxfdr.montecarlo import gradients
from jaxfdr.numerics.draws import key_for
from jaxfdr.search import ascent
from jaxfdr.search.bounds import upper_bound
from jaxfdr.search.climb import Climb
from jaxfdr.search.group_space import GroupSpace
from jaxfdr.search.mean_space import objective_of
from jaxfdr.search.objective import CAREFUL, Objective
from jaxfdr.search.problem import Candidate, Problem
from jaxfdr.search.worst import searched_worst_case
from tests.helpers import REFERENCE, UNIVERSAL, assert_near


def search_for(record, **options):
    objective = "risk" if "risk" in record else "inflation"
    within = parse(record.get("within", "None"))
    procedure = parse(record["procedure"])
    result = jf.worst_case(procedure, record["n"], within=within, objective=objective, **options)
    return result, record[objective]


@pytest.mark.accuracy
@pytest.mark.parametrize("record", REFERENCE["best_known"], ids=lambda r: f"{r['procedure']} {r['n']}")
def test_the_records_are_met_and_simulation_confirms_them(record):
    result, best = search_for(record)
    assert result.value >= best * (1 - 1e-6)
    assert result.value <= (result.upper_bound or np.inf)
    simulated = jf.simulate(result.model, parse(record["procedure"]), 100_000)
    assert_near(simulated.get(result.rows[0].metric), result.value)
    assert "lower bound" in repr(result) and len(result.means) == record["n"]
    assert len(result.plot().axes) == 2


@pytest.mark.parametrize("record", REFERENCE["best_known"][::2], ids=lambda record: record["procedure"])
def test_simulation_alone_comes_close(record):
    result, best = search_for(record, engine="simulation", starts=2)
    assert result.value >= 0.98 * best and result.rows[0].stderr > 0


@pytest.mark.parametrize("procedure", [jf.BH(0.2), UNIVERSAL], ids=repr)
@pytest.mark.slow
def test_simulated_gradients_are_unbiased(x64, procedure):
    means = 3.0 * (np.arange(30) % 10 == 7)
    draws = gradients.whole_batteries(key_for(0, 0), 0, 40_000, 30)
    _, slopes = jax.jit(gradients.losses_and_slopes)(procedure, jf.Independent(), means[:, None], draws)
    slopes = slopes[7::10]
    exact = jax.grad(lambda values: jf.exact(jf.Means(values), procedure).get("risk").estimate)(means)[7::10]
    assert np.all(abs(slopes.mean(1) - exact) < 4 * stats.sem(slopes, axis=1))

    def simulated(x, batch):
        draws = gradients.whole_batteries(jnp.asarray(key_for(0, 0)), 1000 * batch, 1000, 30)
        return gradients.risk_of_prior(
            procedure, jf.Independent(), 30, jnp.array([0, x[1]]), jnp.array([1 - x[0], x[0]]), draws
        )

    point = jnp.array([0.1, 3.0])
    batches = jax.lax.map(lambda batch: jax.grad(simulated)(point, batch), jnp.arange(50))
    exact = jax.grad(lambda x: jf.exact(jf.TwoPoint(30, x[0], x[1]), procedure).get("risk").estimate)(point)
    assert np.all(abs(batches.mean(0) - exact) < 4 * stats.sem(batches))


def test_each_noise_knows_its_score(x64):
    x = np.random.default_rng(0).normal(size=(5, 2))
    lags = abs(np.arange(5)[:, None] - np.arange(5))
    loadings = np.linspace(-0.8, 0.6, 5)
    factor = np.where(lags, np.outer(loadings, loadings), 1)
    for noise, covariance in (
        (jf.Equicorrelated(0.4), np.where(lags, 0.4, 1)),
        (jf.AR1(0.6), 0.6**lags),
        (jf.Factor(loadings), factor),
        (jf.Covariance(factor), factor),
    ):
        np.testing.assert_allclose(noise.score(jnp.asarray(x)), np.linalg.solve(covariance, x))
    np.testing.assert_allclose(
        jf.StudentT(4).score(x), (stats.t.logpdf(x - 1e-6, 4) - stats.t.logpdf(x + 1e-6, 4)) / 2e-6, atol=1e-7
    )


class Screened(jf.Battery):
    """Rejects the p-values that are far below the mean p-value. The floor keeps its risk bounded."""

    def reject(self, tests):
        return tests.pvalues <= jnp.maximum(tests.pvalues.mean(), 0.1) / 50


@pytest.mark.parametrize(
    ("procedure", "noise"),
    [(jf.Storey(0.1), None), (jf.LORD(0.1), None), (jf.BH(0.1), jf.Equicorrelated(0.5)), (Screened(), None)],
    ids=repr,
)
@pytest.mark.slow
def test_no_equal_spikes_are_worse(procedure, noise):
    found = jf.worst_case(procedure, 40, noise=noise, starts=2).rows[0]
    for count in (1, 2, 4, 10, 40):
        for height in np.arange(2, 5.1, 0.5):
            model = jf.Spikes(40, count, height, noise=noise or jf.Independent())
            scanned = jf.simulate(model, procedure, 4000).get("inflation")
            assert scanned.estimate < found.estimate + 4 * np.hypot(found.stderr, scanned.stderr)


@pytest.mark.parametrize("over", ["means", "prior"])
@pytest.mark.parametrize(
    "within", [jf.Box(1.5), jf.L0Ball(3), jf.LpBall(1, 0.2), jf.WeakLpBall(1, 0.1)], ids=repr
)
@pytest.mark.slow
def test_the_winner_is_in_its_set(within, over):
    procedure = UNIVERSAL if over == "means" else jf.HardThreshold(2)
    result = jf.worst_case(procedure, 30, over=over, within=within, objective="risk", starts=1)
    heights, counts = (result.means, np.ones(30)) if over == "means" else (result.atoms, 30 * result.weights)
    ranks = np.array([counts[heights >= height].sum() for height in heights])
    used = {
        "Box": heights.max() / 1.5,
        "L0Ball": counts[heights > 0].sum() / 3,
        "LpBall": counts @ heights / 6,
        "WeakLpBall": (heights * ranks).max() / 3,
    }
    assert 0.99 < used[type(within).__name__] <= 1 + 1e-9
    assert result.value <= result.upper_bound
    if over == "prior" and not isinstance(within, jf.WeakLpBall):
        assert result.value == pytest.approx(result.upper_bound, rel=1e-3)


@pytest.mark.slow
def test_against_a_second_procedure_with_another_optimiser():
    result = jf.worst_case(jf.Bonferroni(), 50, versus=jf.BH(0.1), starts=1, optimizer=optax.sgd(0.01))
    simulated = jf.simulate(result.model, [jf.Bonferroni(), jf.BH(0.1)], 50_000, seed=1)
    assert_near(simulated.risk_ratio(0, 1), result.value, result.rows[0].stderr)
    assert result.value > 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["worst-case", "BH", "--n", 10, "--over", "adaptive"], "AlphaInvesting"),
        (["worst-case", "BH", "--n", 10, "--over", "priors"], "did you mean prior?"),
        (["worst-case", "LORD", "--n", 1e9], "at most"),
        (["worst-case", "BH", "--n", 10, "--within", "BH"], "within must be"),
        (["tune", "BH", "--n", 10, "--parameter", "psi"], "Unknown parameter"),
        (["least-favorable"], "either a set or a share"),
    ],
)
def test_bad_searches_get_one_sentence(cli, arguments, cause):
    code, out, err = cli(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1) and cause in err


class Halving(jf.SingleStepRule):
    """Estimates a rejected mean by half its z-score, so that its risk has no bound."""

    def level(self, k, n):
        return 0.05

    def shrinkage(self, z):
        return z / 2


def test_other_estimates_are_not_taken_for_soft_thresholding(x64):
    for procedure, versus in ((Halving(), None), (jf.RIC(), Halving()), (UNIVERSAL, Halving())):
        problem = Problem(procedure, 5, "means", None, "inflation", versus, None, "auto")
        assert upper_bound(problem) is None
    with pytest.raises(jf.InputError, match="estimates of Halving"):
        jf.feasible_set(UNIVERSAL, 5, versus=Halving())


def test_an_interrupted_ascent_resumes_at_its_last_step(x64, monkeypatch):
    problem = Problem(jf.HardThreshold(2), 3, "means", None, "risk", None, None, "auto")
    starts = [Candidate.of_means(np.array([1.0, 3.0, 0.0]))]
    # The state holds moments, a count and a random key.
    optimizer = optax.chain(optax.add_noise(0.1, 0.5, key=0), optax.adam(0.01))
    saves = []

    def ascend(entries, seconds):
        monkeypatch.setattr(memo, "STRETCH_SECONDS", seconds)
        steps = memo.Memo(entries, lambda: saves.append(json.dumps(steps.entries)))
        with steps.active():
            return ascent.ascend(objective_of(problem, 0), problem, starts, optimizer)[0].heights

    whole = ascend(None, seconds=0)
    assert 1 < whole[0] < whole[1] < 3 and len(saves) == ascent.STEPS + 1
    np.testing.assert_array_equal(ascend(json.loads(saves[19]), seconds=np.inf), whole)
    assert len(json.loads(saves[-1])) == 1, "the saved iterate is taken up, and gives way to the result"


def test_an_iteration_repeats_no_noted_step(monkeypatch):
    monkeypatch.setattr(memo, "STRETCH_SECONDS", 0)
    steps = memo.Memo()
    taken = []

    def advance(first, end, vector):
        taken.extend(range(first, end))
        if len(taken) == 3:
            raise KeyboardInterrupt
        return vector + end - first

    with pytest.raises(KeyboardInterrupt):
        steps.iterate(("count",), np.zeros(1), advance, 5)
    assert steps.iterate(("count",), np.zeros(1), advance, 5) == 5 and taken == [0, 1, 2, 2, 3, 4]


def test_a_search_that_runs_out_of_spikes_says_so():
    problem = Problem(jf.BirgeMassart(), 1e6, "means", jf.Box(3))
    assert not problem.is_grouped
    full = Climb(Candidate.of_means(np.ones(100_000)), [1.0])
    with pytest.raises(jf.InputError, match="over priors"):
        searched_worst_case(problem, [full], 0)


def hard_risk(mean, cutoff):
    """The risk of one hard-thresholded mean, and its chance of rejection."""
    gaps = np.array([cutoff - mean, cutoff + mean])
    power = stats.norm.sf(gaps).sum(0)
    return mean**2 * (1 - power) + (gaps * stats.norm.pdf(gaps)).sum(0) + power, power


def limiting_risk(sizes, means, q):
    """BH's risk with its threshold fixed where the expected count meets the line: right to O(1)."""
    sizes, means = np.asarray(sizes, float), np.asarray(means)

    def excess(cutoff):
        return sizes @ hard_risk(means, cutoff)[1] - 2 * sizes.sum() * stats.norm.sf(cutoff) / q

    return sizes @ hard_risk(means, optimize.brentq(excess, 0.1, 30))[0]


@pytest.mark.slow
def test_the_record_for_millions_of_spikes_is_met():
    (record,) = REFERENCE["worst_in_ball"]
    rule, ball, n = parse(record["procedure"]), parse(record["within"]), record["n"]
    result = jf.worst_case(rule, n, within=ball, objective="risk", starts=1)
    row, (best, error) = result.rows[0], record["risk"]
    assert row.estimate > best - 4 * np.hypot(row.stderr, error) and "lower bound" in row.figure_kind
    assert (result.model.count, parse(repr(result.model)).height) == (ball.count, result.model.height)
    limit = optimize.minimize_scalar(
        lambda height: -limiting_risk([ball.count, n - ball.count], [height, 0], rule.q), bounds=(3, 6)
    )
    assert row.estimate == pytest.approx(-limit.fun, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("within", [None, jf.Box(3), jf.L0Ball(10**7), jf.LpBall(1, 0.01)], ids=repr)
def test_groups_meet_the_dual_bound(within):
    result = jf.worst_case(jf.HardThreshold(4), 1e12, within=within, objective="risk", starts=1)
    assert result.value <= result.upper_bound < 1.0001 * result.value


@pytest.mark.slow
def test_stairs_come_near_the_edge_of_a_weak_ball():
    result = jf.worst_case(
        jf.HardThreshold(6), 1e7, within=jf.WeakLpBall(1, 0.01), objective="risk", starts=1
    )
    heights = np.linspace(0, 6, 6001)
    peak = heights[hard_risk(heights, 6)[0].argmax()]
    # Each mean does its worst under its own bound; a million ranks hold nearly all of the risk.
    best = hard_risk(np.minimum(1e5 / np.arange(1, 1e6), peak), 6)[0].sum() + 9e3
    assert 0.9 * best < result.value < best


@pytest.mark.parametrize("n", [200_000, 10**15])
@pytest.mark.parametrize(
    "within",
    [
        jf.Box(1.23456789),
        jf.L0Ball(5001),
        jf.LpBall(0.5, 1e-4),
        jf.WeakLpBall(1, 1e-4),
        jf.WeakLpBall(3, 0.5),
    ],
    ids=repr,
)
def test_every_grouping_lies_in_its_set(within, n):
    space = GroupSpace(Problem(jf.BH(sides=1), n, "means", within, "fdr"))
    rng = np.random.default_rng(0)
    for row in space.starts():
        point = space.projected(row[rng.integers(len(row))])
        for _ in range(6):
            nearby = list(space.neighbours(point, 0.25, rng))
            point = space.projected(nearby[rng.integers(len(nearby))])
            model = space.member(point)
            means, sizes = model.marginal()
            heights = abs(means[sizes > 0])
            sizes = sizes[sizes > 0]
            ranks = np.array([sizes[heights >= height].sum() for height in heights])
            assert model.n == n and not (sizes % 1).any()
            match within:
                case jf.Box():
                    assert heights.max() <= within.bound
                case jf.L0Ball():
                    assert sizes[heights > 0].sum() <= within.count
                case jf.LpBall():
                    assert sizes @ (heights / within.eta) ** within.p <= n * (1 + 1e-14)
                case _:
                    assert (heights <= within.eta * (n / ranks) ** (1 / within.p) * (1 + 1e-14)).all()


@pytest.mark.slow
def test_tuning_against_millions_of_spikes():
    tuned = jf.tune(jf.HardThreshold(4), 1e12, within=jf.L0Ball(10**7), objective="risk")
    heights = np.linspace(0, 10, 10_001)
    best = optimize.minimize_scalar(
        lambda t: 1e7 * hard_risk(heights, t)[0].max() + (1e12 - 1e7) * hard_risk(0, t)[0], bounds=(3, 7)
    )
    assert tuned.worst.value == pytest.approx(best.fun, rel=1e-4)


ONE_SIDED = jf.HardThreshold(2, sides=1)


@pytest.mark.slow
def test_flipping_alternate_signs_of_the_noise_changes_no_worst_case():
    rule = jf.AlphaInvesting(jf.Geometric(0.3), 0.5, 0.5)
    rows = [jf.worst_case(rule, 10, noise=jf.AR1(rho), objective="risk").rows[0] for rho in (0.9, -0.9)]
    # Two searches end on different draws, so they agree only as far as each converges.
    assert rows[0].estimate == pytest.approx(rows[1].estimate, rel=5e-3) and rows[1].low > 20.2
    assert rows[0].figure_kind == "simulated; lower bound on the worst case"


def test_starts_follow_the_signs_of_any_noise(x64):
    signs = np.array([1, -1, -1, 1, -1, 1, 1, 1])
    for noise in (jf.Factor(0.6 * signs), jf.Covariance(0.3 * np.outer(signs, signs) + 0.7 * np.eye(8))):
        problem = Problem(jf.BH(), 8, "means", None, "risk", None, noise, "auto")
        np.testing.assert_array_equal(problem.noise_signs, signs)


@pytest.mark.parametrize("over", ["means", "prior"])
@pytest.mark.slow
def test_a_one_sided_rule_misses_every_negative_mean(over):
    result = jf.worst_case(jf.BH(0.1, sides=1), 20, over=over, within=jf.Box(8), starts=1)
    assert result.value == pytest.approx((1 + 20 * 64) / (1 + 20))
    assert result.to_frame().figure_kind[0] == "computed; lower bound on the worst case"


def test_positive_means_on_request(cli):
    out = cli(
        "worst-case", ONE_SIDED, "--n", 1, "--objective", "risk", "--signs", "positive", "--format", "json"
    )[1]
    row = json.loads(out)["rows"][0]
    gaps = np.linspace(-8, 2, 10_001)
    risks = (2 - gaps) ** 2 * stats.norm.cdf(gaps) + stats.norm.sf(gaps) + gaps * stats.norm.pdf(gaps)
    assert row["estimate"] == pytest.approx(risks.max(), rel=1e-5)
    assert row["figure_kind"].endswith("over means of at least 0")


NULL_RISK = stats.norm.sf(2) + 2 * stats.norm.pdf(2)


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"within": jf.Box(1000)}, 20e6),
        ({"within": jf.LpBall(1, 0.5)}, 10**2 + 19 * NULL_RISK),  # one mean takes the whole ball
        ({"within": jf.LpBall(2, 5), "over": "prior"}, None),
        ({"within": jf.LpBall(3, 0.5), "over": "prior", "objective": "inflation"}, None),
        ({"versus": jf.HardThreshold(1, sides=1), "objective": "inflation"}, None),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_the_signed_search_meets_its_upper_bound(options, truth):
    result = jf.worst_case(ONE_SIDED, 20, **{"objective": "risk"} | options)
    assert result.value <= result.upper_bound < 1.002 * result.value
    assert truth is None or result.value == pytest.approx(truth)


class Upward(jf.Battery):
    """Calls itself two-sided, but looks at signs."""

    def reject(self, tests):
        return tests.z > 2


def test_a_battery_that_looks_at_signs_meets_negative_means():
    assert jf.worst_case(Upward(), 5, within=jf.Box(8), objective="risk", starts=1).value == pytest.approx(
        320
    )


@pytest.mark.parametrize(
    ("procedure", "options"),
    [
        (jf.BH(0.1, sides=1), {}),
        (ONE_SIDED, {"within": jf.L0Ball(1)}),
        (ONE_SIDED, {"within": jf.LpBall(1.9, 0.1), "over": "prior"}),
        (ONE_SIDED, {"within": jf.WeakLpBall(2, 0.1), "over": "prior"}),
        (ONE_SIDED, {"versus": jf.HardThreshold(2)}),
        (jf.AlphaInvesting(sides=1), {"over": "adaptive"}),
        (Halving(), {"signs": "positive"}),
        (Upward(), {}),
        (jf.BirgeMassart(), {}),
        (jf.WeightedBH(0.1, [1, 1, 0, 1, 1]), {}),
    ],
    ids=repr,
)
def test_an_unbounded_worst_case_is_refused(procedure, options):
    with pytest.raises(jf.InputError, match=r"worst case is unbounded.*Give"):
        jf.worst_case(procedure, 5, **options)


def test_a_study_refuses_an_unbounded_search_before_any_work(tmp_path):
    study = tmp_path / "study.toml"
    text = 'task = "worst_case"\nprocedures = ["HardThreshold(2, sides=1)"]\n[options]\nn = 5\n'
    study.write_text(text)
    with pytest.raises(jf.InputError, match="unbounded"):
        jf.dry_run(study)
    study.write_text(text + 'signs = "positive"\n')
    jf.dry_run(study)


class Listed(jf.Space):
    """Its points are its members."""

    def __init__(self, *members):
        self.members = members

    def member(self, point):
        return point

    def projected(self, point):
        return point

    def starts(self):
        return [self.members]

    def neighbours(self, point, step, rng):
        return [point]


def test_procedures_with_the_same_numbers_keep_their_own_scores(x64):
    model = jf.TwoPoint(10, 0.3, 2.0)
    objective = Objective(require_metric("power"), Listed(), model)
    streams = [jf.AlphaInvesting(jf.Geometric(0.1), sides=sides) for sides in (1, 2)]
    for procedure in [jf.Bonferroni(0.1), jf.Uncorrected(0.1), *streams]:
        truth = jf.exact(model, procedure).get("power").estimate
        assert objective.score(procedure, CAREFUL) == pytest.approx(truth, rel=1e-3)


def test_the_inflation_over_a_rival_is_in_units_of_sigma():
    models = jf.Spikes(10, 3, 2.0), jf.Spikes(10, 3, 6.0, sigma=3.0)
    unit, scaled = (jf.worst_case(jf.Bonferroni(), 10, over=Listed(each), versus=jf.AIC()) for each in models)
    assert scaled.value == pytest.approx(unit.value, rel=1e-9)
