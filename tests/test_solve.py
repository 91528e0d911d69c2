"""`solve`, against closed forms and against curves whose shape is known."""

import functools
import json
import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxfdr as jf
from jaxfdr.search.solving.crossing import crossings
from jaxfdr.search.solving.curve import Curve, Point, Question
from jaxfdr.search.solving.field import Field
from jaxfdr.search.solving.target import Target

SPIKES, RULE = jf.Spikes(40, 4, 3.0), jf.Bonferroni(0.05)
GENES = jf.TwoSample(jf.Spikes(40, 4, 2.0), samples=3)
CUTOFF = stats.norm.isf(0.05 / 80)


def z_power(height, cutoff=CUTOFF):
    return special.ndtr(height - cutoff) + special.ndtr(-height - cutoff)


def t_power(samples, height=2.0):
    df, shift = 2 * samples - 2, height * math.sqrt(samples / 2)
    return stats.nct.sf(stats.t.isf(0.05 / 80, df), df, shift)


def z_risk(height):
    def one(mean):
        power, ends = z_power(mean), np.array([CUTOFF - mean, CUTOFF + mean])
        return mean**2 * (1 - power) + ends @ stats.norm.pdf(ends) + power

    return 4 * one(height) + 36 * one(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effects", "q", "power", "samples", "sides"),
    [
        (jf.Spikes(20_000, 2000, 2.0), 0.05, 0.8, 10, (0.79558466, 0.86977636)),
        (jf.Spikes(10_000, 500, 1.0), 0.1, 0.9, 36, (0.89436555, 0.90585738)),
    ],
)
def test_sample_sizes_agree_with_the_large_n_limit(effects, q, power, samples, sides):
    for seed in range(3):
        found = jf.solve(jf.TwoSample(effects, 3), jf.BH(q), vary="samples", power=power, seed=seed)
        assert (found.low, found.value, found.high, found.is_tie) == (samples, samples, samples, False)
        for point, limit in zip((found.missed, found.met), sides, strict=True):
            assert abs(point.estimate - limit) < 4 * point.stderr + 0.1 / effects.count


def test_the_least_sample_size_leads_the_text_and_compiles_once(compilations):
    found = jf.solve(GENES, RULE, vary="samples", power=0.8)
    least = next(k for k in range(2, 99) if t_power(k) >= 0.8)
    assert found.value == found.model.samples == least and isinstance(found.value, int)
    assert str(found).startswith(
        f"samples = {least} is the least whole number that gives power of at least 0.8."
    )
    for point in (found.missed, found.met):
        assert abs(point.estimate - t_power(point.value)) < 4 * point.stderr
    compilations.clear()
    assert jf.solve(GENES, RULE, "height", power=0.5, seed=1).reached and not compilations


def test_a_target_on_the_curve_is_a_tie():
    found = jf.solve(GENES, RULE, "samples", power=t_power(10), most_replicates=16_384)
    assert (found.is_tie, found.low, found.value, found.high) == (True, 10, 11, 11)
    assert "10 and 11 tie" in found.answer and "tie" in found.rows[0].figure_kind
    assert next(each for each in found.points if each.value == 10).replicates == 16_384


def test_a_simulated_interval_holds_the_root():
    truth = optimize.brentq(lambda height: t_power(3, height) - 0.7, 1, 20)
    for seed in range(5):
        found = jf.solve(GENES, RULE, "effects.height", power=0.7, seed=seed)
        assert found.low <= truth <= found.high < 1.02 * found.low


@pytest.mark.parametrize("start", [0.0, 1e-3, 3.0, 5000.0, -3.0])
def test_the_exact_engine_finds_the_root_from_any_start(start):
    found = jf.solve(jf.Spikes(40, 4, start), RULE, "height", power=0.9)
    truth = math.copysign(optimize.brentq(lambda height: z_power(height) - 0.9, 0, 9, xtol=1e-12), start)
    assert found.low <= truth <= found.high and found.value == pytest.approx(truth, rel=1e-6)
    assert found.is_monotone and found.get("height").figure_kind == "computed"


def test_an_error_rate_gets_the_greatest_value_that_keeps_to_it():
    found = jf.solve(jf.Spikes(10, 0, 3.0), jf.Uncorrected(0.001), "n", fwer=0.05)
    assert found.value == math.floor(math.log(0.95) / math.log(0.999)) and "greatest" in found.answer
    found = jf.solve(SPIKES, RULE, "alpha", fwer=0.1)
    assert found.procedure.alpha == pytest.approx(40 * (1 - 0.9 ** (1 / 36)), rel=1e-6)


@pytest.mark.parametrize("start", [0.1, 1.0, 3.0, 40.0])
@pytest.mark.parametrize("share", [0.5, 0.999])
def test_both_crossings_of_a_hump_are_reported(start, share):
    peak = optimize.minimize_scalar(lambda height: -z_risk(height), bounds=(1, 6))
    level = -share * peak.fun
    truths = [optimize.brentq(lambda h: z_risk(h) - level, *ends) for ends in ((0, peak.x), (peak.x, 9))]
    found = jf.solve(jf.Spikes(40, 4, start), RULE, "height", risk=level)
    assert [each.value for each in found.crossings] == pytest.approx(truths, rel=1e-5)
    assert not found.is_monotone and "crosses the target 2 times" in found.answer
    later = jf.solve(SPIKES, RULE, "height", risk=level, between=(peak.x, 9))
    assert later.value == pytest.approx(truths[1], rel=1e-5)


def test_an_unreachable_target_gets_the_best():
    found = jf.solve(SPIKES, RULE, "n", power=0.99)
    assert found.value is None and found.best.value == found.model.n == 4
    assert found.best.estimate == pytest.approx(z_power(3, stats.norm.isf(0.05 / 8)))
    assert found.answer.startswith("No value of n from 4") and "not reached" in found.to_markdown()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["value"] is None
    peak = optimize.minimize_scalar(lambda height: -z_risk(height), bounds=(1, 6))
    found = jf.solve(SPIKES, RULE, "height", metric="risk", at_least=100)
    assert found.best.estimate == pytest.approx(-peak.fun, rel=1e-3) and "not monotone" in found.answer
    assert len(found.plot().axes) == 1


def test_a_target_that_is_always_met_says_so():
    found = jf.solve(GENES, RULE, "samples", fwer=0.2)
    assert (found.value, found.missed) == (2, None) and "already gives" in found.answer


class KnownCurve(Curve):
    """A given function with normal errors, in place of an engine."""

    def __init__(self, function, field, level, seed):
        target = Target("power", level, True, ())
        super().__init__(Question(field, target, None, None, 1 << 16, "auto", seed, 1, 2, "ideal"))
        self.function, self.is_exact = function, lambda _: True

    def _evaluated(self, value, replicates, known):
        count = min(replicates, 1 << 16)
        rng = np.random.default_rng([self.question.seed, count, hash(value) % 2**32])
        stderr = 0.3 / math.sqrt(count)
        estimate = self.function(value) + stderr * rng.normal()
        return Point(value, estimate, stderr, estimate - 1.96 * stderr, estimate + 1.96 * stderr, count)


@pytest.mark.parametrize("name", ["n", "sigma"])
def test_intervals_cover_for_curves_of_any_slope_and_place(name):
    field, rng, misses = Field.of(jf.Spikes(8, 0, 1.0), RULE, name), np.random.default_rng(0), 0
    for seed in range(150):
        root, slope = np.exp(rng.uniform(1, 9)), rng.choice([-1, 1]) * np.exp(rng.uniform(-1, 5))
        curve = KnownCurve(lambda x, a=root, b=slope: special.expit(b * math.log(x / a)), field, 0.5, seed)
        first = crossings(curve)[0]
        truth = (math.ceil if slope > 0 else math.floor)(root) if field.whole else root
        misses += not (first.low <= truth <= first.high and first.is_least == (slope > 0))
    assert misses <= stats.binom.isf(1e-4, 150, 0.01)


def threshold(pvalues, level=0.01, spare=0):
    return pvalues <= level


def found_all(rejected, is_null):
    return np.all(rejected | is_null)


def shifted(rng, shift=1.0, n=8):
    is_null = np.arange(n) >= 2
    return 2 * special.ndtr(-np.abs(rng.normal(size=n) + shift * ~is_null)), is_null


class Fixed(jf.SingleStepRule):
    cut: float

    def level(self, k, n):
        return self.cut / 1000


def test_a_users_class_is_varied_by_its_annotation():
    truth = 1000 * optimize.brentq(lambda level: z_power(3, stats.norm.isf(level / 2)) - 0.8, 1e-6, 0.5)
    assert jf.solve(SPIKES, Fixed(2), "cut", power=0.8).value == pytest.approx(truth, rel=1e-5)


def test_users_functions_serve_as_model_procedure_and_metric():
    model = jf.Generated(functools.partial(shifted, shift=2), n=8)
    options = {"metric": found_all, "at_least": 0.5, "most_replicates": 1024}
    found = jf.solve(model, threshold, "shift", **options)
    truth = optimize.brentq(lambda shift: z_power(shift, stats.norm.isf(0.005)) ** 2 - 0.5, 0, 9)
    assert found.low <= truth <= found.high < truth + 0.5
    found = jf.solve(model, threshold, "level", between=(0.001, 0.9), **options)
    assert (
        found.low
        <= optimize.brentq(lambda p: z_power(2, stats.norm.isf(p / 2)) ** 2 - 0.5, 1e-9, 1)
        <= found.high
    )


@pytest.mark.parametrize(
    ("model", "procedure", "vary", "value", "whole", "text"),
    [
        (jf.Spikes(40, 4, 3, noise=jf.Blocks(10, 0.5)), RULE, "noise.rho", 0.25, False, "rho=0.25"),
        (jf.Spikes(40, 4, 3, noise=jf.Blocks(10, 0.5)), RULE, "size", 5, True, "size=5"),
        (jf.Groups([30, 10], [0, 3]), RULE, "means[1]", 2.5, False, "means=[0.0, 2.5]"),
        (jf.Groups([30, 10], [0, 3]), RULE, "sizes[0]", 7, True, "sizes=[7, 10]"),
        (SPIKES, jf.AlphaInvesting(jf.Geometric(0.1)), "psi", 0.3, False, "psi=0.3"),
        (SPIKES, jf.Function(threshold, sides=1), "spare", 2, True, "threshold(spare=2), sides=1"),
        (jf.Generated(shifted, 8), RULE, "model.n", 9, True, "Generated(shifted, n=9)"),
        (SPIKES, jf.LocalFDR(model=SPIKES), "procedure.height", 4.5, False, "height=4.5"),
    ],
)
def test_a_number_is_found_at_any_depth(model, procedure, vary, value, whole, text):
    field = Field.of(model, procedure, vary)
    changed = field.at(value)
    assert (
        field.whole == whole and text in repr(changed) and (changed[0] is model) != (changed[1] is procedure)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"vary": "sample"},
            "names no number .* the choices are sigma, n, count, height, samples, alpha. Did",
        ),
        ({"vary": "noise"}, "names no number"),
        ({"vary": 3}, "vary must be the name"),
        ({"model": jf.Generated(shifted, 8), "vary": "n"}, "ambiguous; use one of model.function.n, model.n"),
        ({"model": jf.Groups([3, 1], [0, 3]), "vary": "means"}, r"is a list; .* model.means\[0\]"),
        ({"procedure": jf.FosterStine(), "vary": "largest"}, "None|names no number"),
        ({"power": 80}, r"target for power must be in \[0, 1\]"),
        ({"power": None}, "Give one target"),
        ({"fdr": 0.1}, "Give one target"),
        ({"metric": "fnr"}, "Give one target"),
        ({"power": None, "at_least": 0.5}, "Give one target"),
        ({"powr": 0.1}, "did you mean power"),
        ({"power": None, "risk": 3}, "does not give the metric risk"),
        ({"between": (9, 3)}, "a lower end and a higher one"),
        ({"between": (2.5, 9)}, "whole number"),
        ({"between": (1, 9)}, "samples must be a whole number in"),
        ({"replicates": 100}, "most_replicates"),
        ({"model": jf.Spikes(40, 0, 3.0), "vary": "height"}, "power is undefined"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(jf.InputError, match=message):
        jf.solve(**{"model": GENES, "procedure": RULE, "vary": "samples", "power": 0.8} | changes)


def test_drawn_samples_share_their_compiled_code(compilations):
    for samples in (3, 7):
        compilations.clear()
        model = jf.TwoSample(jf.Spikes(40, 4, 2.0, noise=jf.AR1(0.5)), samples)
        row = jf.simulate(model, RULE, 4096).get("power")
        assert abs(row.estimate - t_power(samples)) < 4 * row.stderr
    assert not compilations


def test_the_command(cli, tmp_path):
    plot = tmp_path / "curve.png"
    code, out, _ = cli("solve", GENES, RULE, "--vary", "samples", "--power", 0.8, "--plot", plot)
    assert code == 0 and out.startswith(jf.solve(GENES, RULE, "samples", power=0.8).answer) and plot.exists()
    code, out, _ = cli(
        "solve", SPIKES, RULE, "--vary", "height", "--metric", "power", "--at-least", 0.9, "--format", "json"
    )
    assert z_power(json.loads(out)["value"]) == pytest.approx(0.9, abs=1e-6)
    code, _, error = cli("solve", GENES, RULE, "--vary", "nothing", "--power", 0.8)
    assert code == 2 and "the choices are" in error


STUDY = """
task = "solve"
models = "TwoSample(Spikes(40, 4, height), samples=3)"
procedures = ["Bonferroni(0.05)", "Bonferroni(0.2)"]
[grid]
height = [0.1, 2.0]
goal = [0.8]
[options]
vary = "samples"
power = "goal"
between = [2, 50]
"""


def test_a_study_saves_its_steps_where_the_metric_is_undefined(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxfdr.study.cells.SAVE_SECONDS", 0)
    (study := tmp_path / "plan.toml").write_text(
        f'task = "solve"\nmodels = "{SPIKES}"\nprocedures = "{RULE}"\n'
        'options = {vary = "height", power = 0.9}'
    )
    assert z_power(jf.run(study, tmp_path / "out").rows[0]["estimate"]) == pytest.approx(0.9, abs=1e-6)


def test_a_study_solves_each_cell(tmp_path):
    (study := tmp_path / "plan.toml").write_text(STUDY)
    assert jf.dry_run(study).cells == 4
    frame = jf.run(study, tmp_path / "out").to_frame()
    answers = frame[frame.metric == "samples"].set_index(["height", "label"])
    assert answers.estimate[2.0, "Bonferroni(0.05)"] == next(k for k in range(2, 99) if t_power(k) >= 0.8)
    assert answers.estimate[2.0, "Bonferroni(0.2)"] < answers.estimate[2.0, "Bonferroni(0.05)"]
    assert answers.figure_kind[0.1].str.contains("target not reached").all()
    assert (tmp_path / "out/figures/1.png").exists()
    for old, new, message in (('vary = "samples"', "", "needs vary"), ('"samples"', '"sample"', "names no")):
        study.write_text(STUDY.replace(old, new))
        with pytest.raises(jf.InputError, match=message):
            jf.dry_run(study)
