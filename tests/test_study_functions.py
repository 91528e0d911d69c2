"""Plain functions in studies and on the command line."""

import io
import json

import pandas as pd
import pytest

import jaxfdr as jf
from jaxfdr.core.text import parse, split_label
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.study.user_code import user_code
from tests.test_study import finish, pair, start
from tests.test_user_code import project, search, simulation  # noqa: F401

# ruff: noqa: F811

MODULE = """
import dataclasses, functools, os, pathlib
import jax, jax.numpy as jnp, numpy as np, pandas as pd
from numpy import loadtxt as table
from scipy import stats
from scipy.stats import norm
import helper

VALUE = helper.VALUE
FILE = str(pathlib.Path(__file__).with_name("value.txt"))
ARRAYS = {"a": [np.full(3, VALUE)], "b": pd.DataFrame({"x": [VALUE], "name": ["x"]})}
LAW, CALLS, RNG = stats.norm(VALUE), [], np.random.default_rng(0)

def mine(pvalues, q=0.1):
    ranked = np.sort(pvalues)
    passed = ranked[ranked <= q * np.arange(1, len(ranked) + 1) / len(ranked)]
    return pvalues <= passed.max(initial=-1)

def experiment(rng, shift=3.0):
    is_null = np.arange(20) >= 4
    return 2 * norm.sf(abs(rng.normal(size=20) + shift * ~is_null)), is_null

def missed(rejected, is_null): return np.sum(~rejected & ~is_null)
def coin(pvalues, rng): return rng.random(len(pvalues)) < 0.5
def noisy(pvalues): print("hello"); return pvalues < 0.1
def fragile(pvalues): return pvalues < (1 / 0 if pvalues[0] < 0.01 else 0.1)

# No replay can see these change.
def rare(p, value): return p < 1e-30 * value
def constant(p): return rare(p, VALUE)
def imported(p): return rare(p, helper.VALUE)
def attribute_of(module): return module.VALUE
def passed_on(p): return rare(p, attribute_of(helper))
def nested(p): return rare(p, ARRAYS["a"][0][1] + len(ARRAYS["b"]))
def default(p, value=VALUE): return rare(p, value)
def frozen(p): return rare(p, LAW.mean())
closure = (lambda value: lambda p: rare(p, value))(VALUE)
@functools.cache
def level(): return VALUE
def cached(p): return rare(p, level())
@np.errstate(all="ignore")
def decorated(p): return rare(p, VALUE)
def library(p):
    from scipy.special import ndtr
    return rare(ndtr(p), VALUE)
@dataclasses.dataclass
class Rule:
    scale: float = 1
    @property
    def value(self): return VALUE * self.scale
    def __call__(self, p): return rare(p, self.value)
instance = Rule()
def rare_model(rng): return rng.random(20), rare(rng.random(20), VALUE)
def rare_metric(rejected, is_null): return VALUE if rejected.all() else 0
def traced(p, q=0.1): return jnp.less(p, q * float(os.environ["KNOB"]))
def traced_metric(rejected, is_null): return jnp.sum(rejected) * table(FILE)
@jax.jit
def jitted(p): return p < 0.01 * VALUE

def environment(p): return rare(p, float(os.environ["KNOB"]))
def file(p): return rare(p, np.loadtxt(FILE))
def alias(p): return rare(p, table(FILE))
def opened(p):
    with open(FILE) as text: return rare(p, float(*text))
def late(p):
    import late
    return rare(p, late.VALUE)
def unnamed(p): return rare(p, getattr(helper, "VALUE"))
def counting(p): CALLS.append(1); return rare(p, len(CALLS))
def own_generator(p): return rare(p, RNG.random())
def global_generator(p): return rare(p, np.random.random())
def unseeded(p): return np.random.default_rng().random(len(p)) < 0.5
"""
STUDY = """
models = "Generated(experiment(shift=shift), n=20)"
metrics = ["fnr", "fdx(0.1)", "missed"]
replicates = 300
procedures = { Mine = "mine(q=0.2)", BH = "BH(0.2)" }
grid.shift = [2, 3]
"""


@pytest.fixture
def own(project):
    project.module.write_text(MODULE)
    return project


SETTLED = "constant imported passed_on nested default frozen closure cached decorated library instance"
CASES = {
    **{name: simulation(name) for name in [*SETTLED.split(), "traced(q=0.2)", "jitted"]},
    "wrapped": simulation("Function(constant, sides=1)"),
    "model": simulation("BH", "Generated(rare_model, 20)"),
    "metric": simulation("BH") + '\nmetrics = "rare_metric"',
    "traced_metric": simulation("BH") + '\noptions.metrics = { Count = "traced_metric" }',
    "grid": simulation("rule") + '\ngrid.rule = ["constant"]',
    "versus": search("worst_case", "BH", 'versus = "traced"'),
    "under": search("tune", "BH", 'subject_to.fdr = 0.1\nunder = "Generated(rare_model, 5)"'),
    "promise": search("tune", "BH", 'subject_to.rare_metric = "limit"\n[grid]\nlimit = [0.1, 0.2]'),
    "objective": search("worst_case", "BH", 'objective = "traced_metric"'),
}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
def test_a_key_follows_every_value_that_a_function_reaches(own, text, caplog):
    first = own.keys(text)
    own.set(2)
    assert own.keys(text) != first
    own.set(1)
    assert own.keys(text) == first, caplog.text


UNSETTLED = "environment file alias opened late unnamed counting own_generator global_generator unseeded"


@pytest.mark.parametrize("name", UNSETTLED.split())
def test_a_function_that_reads_from_outside_or_keeps_state_is_never_reused(own, name):
    assert own.keys(simulation(name)) != own.keys(simulation(name))


def test_a_key_follows_the_functions_code_and_not_the_rest_of_the_file(own):
    first = own.keys(text := simulation("constant"))
    own.module.write_text("# a note\n" + MODULE + "def another(p): return p < 1")
    assert own.keys(text) == first
    own.module.write_text(MODULE.replace("p < 1e-30", "p <= 1e-30"))
    assert own.keys(text) != first


@pytest.mark.slow
def test_a_study_of_functions_gives_the_figures_of_simulate_and_resumes(own, monkeypatch):
    own.run(STUDY, replicates=100)
    frame = own.run(STUDY)
    with user_code(own.module) as code:
        model = jf.Generated(code.names["experiment"], 20)
        direct = jf.simulate(model, jf.BH(0.2), 300, metrics=["fnr", "fdx(0.1)", code.names["missed"]])
    for label in ("Mine", "BH"):
        found = frame[(frame["shift"] == 3) & (frame.label == label)].estimate
        assert dict(found) == pytest.approx({row.metric: row.estimate for row in direct.rows})
    monkeypatch.setattr(Setup, "summaries", None)
    pd.testing.assert_frame_equal(own.run(STUDY), frame)


@pytest.mark.slow
def test_t_tests_sweep_to_a_target_on_an_added_metric_and_into_a_report(cli, tmp_path):
    (tmp_path / "study.toml").write_text("""
    models = "TwoSample(Spikes(20, 4, 2, noise=Blocks(5, rho)), samples=samples)"
    procedures = { "Two stages" = "TwoStageBH(0.1)" }
    metrics = ["any_power", "kfwer(2)"]
    target_stderr = { any_power = 0.005 }
    grid = { samples = [4, 8], rho = [0, 0.5] }
    """)
    code, out, _ = cli("run", tmp_path / "study.toml", "--out", tmp_path / "out", "--format", "csv")
    rows = pd.read_csv(io.StringIO(out)).query("metric == 'any_power'")
    assert code == 0 and len(rows) == 4 and rows.stderr.max() <= 0.005 and rows.replicates.nunique() > 1
    header, _, *lines = jf.load(tmp_path / "out").to_markdown("any_power").split("\n\n")[0].splitlines()
    assert header.replace(" ", "") == "|samples|rho|procedure|any_power|"
    assert ["Two stages" in line for line in lines] == [True] * 4
    assert "kfwer(2)" in (tmp_path / "out/report.html").read_text()


def test_a_target_on_a_metric_that_no_cell_has_is_refused(own):
    with pytest.raises(jf.InputError, match="target_stderr: Unknown key 'risk'"):
        own.keys(STUDY + "target_stderr.risk = 0.1")


@pytest.mark.slow
def test_a_cluster_and_several_devices_run_host_functions(own):
    alone = own.run(STUDY)
    for name in ("pair", "devices"):
        (own.folder / name).mkdir()
    before = f"import sys; sys.argv += ['--module', {str(own.module)!r}]"
    both = pair(own.folder / "pair", STUDY, before, before)
    assert [(finish(process), process.returncode)[1] for process in both] == [0, 0]
    finish(start(own.folder / "devices", text=STUDY, before=before, JAX_NUM_CPU_DEVICES="3"))
    for name in ("pair", "devices"):
        results = jf.load(own.folder / name / "out")
        assert results.manifest["entries"] == jf.load(own.out).manifest["entries"]
        pd.testing.assert_frame_equal(results.to_frame().set_index("metric"), alone)


@pytest.mark.slow
def test_an_error_in_a_function_ends_a_cluster(own):
    before = f"import sys; sys.argv += ['--module', {str(own.module)!r}]"
    both = pair(own.folder, simulation("fragile"), before, before)
    leaders_error, _ = map(finish, both)
    assert "division by zero) in replicate" in leaders_error
    assert both[0].returncode == 2 and both[1].returncode > 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("table", "Unknown name"),
        ("norm", "Unknown name"),
        ("mine(0.1)", "by name"),
        ("mine(qq=0.1)", "did you mean q"),
        ("mine(pvalues=1)", "first parameter"),
    ],
)
def test_text_names_only_the_modules_own_functions_and_their_settings(own, text, cause):
    with user_code(own.module) as code, pytest.raises(jf.InputError, match=cause):
        parse(text, code.names)


def test_a_label_ends_at_the_last_equals_sign_outside_the_call():
    assert split_label("BH (q=5%)=BH(q=0.05)") == ("BH (q=5%)", "BH(q=0.05)")
    assert split_label("BH(q=0.05)") == (None, "BH(q=0.05)")
    assert split_label("BH(q=0.05") == (None, "BH(q=0.05")


def test_simulate_takes_functions_labels_and_metrics(own, cli):
    procedures = "My rule=mine(q=0.2)", "BH(q=0.2)", "noisy"
    options = "--metric", "fnr", "--metric", "Lost=missed", "--replicates", 50, "--format", "csv"
    out = cli("simulate", "Generated(experiment, n=20)", *procedures, "--module", own.module, *options)[1]
    table = pd.read_csv(io.StringIO(out)).pivot(index="metric", columns="procedure", values="estimate")
    assert table["My rule"].equals(table["BH(q=0.2)"]) and {"fnr", "Lost"} < set(table.index)


def test_tables_for_a_paper(cli):
    labelled = {"5% & more": jf.BH(), "Holm": jf.Holm()}
    expected = jf.simulate(jf.Spikes(20, 2, 3), labelled, 50)
    command = "simulate", "Spikes(20, 2, 3)", "5% & more=BH", "Holm", "--replicates", 50, "--format"
    assert cli(*command, "markdown")[1] == expected.to_markdown() + "\n"
    assert cli(*command, "latex")[1] == expected.to_latex() + "\n"


def test_apply_takes_a_function_and_a_seed(own, cli):
    (data := own.folder / "p.csv").write_text("p\n" + "0.5\n" * 40)
    command = "apply", data, "coin", "--module", own.module, "--format", "json", "--seed"
    first, again, other = (json.loads(cli(*command, seed)[1])["rejected"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_missing_module_and_an_unknown_setting_get_one_line(own, cli):
    assert "needs --module" in cli("simulate", "Spikes(20, 0, 0)", "mine")[2]
    assert "use q" in cli("tune", "mine", "--n", 5, "--parameter", "psi", "--module", own.module)[2]


def test_an_error_in_a_function_is_one_message_with_the_replicate(own, cli):
    own.study.write_text(simulation("fragile", "Spikes(n, 0, 0)") + "\ngrid.n = [20]")
    for command in (["simulate", "Spikes(20, 0, 0)", "fragile"], ["run", own.study, "--out", own.out]):
        code, out, err = cli(*command, "--module", own.module)
        assert (code, out) == (2, "") and "Traceback" not in err
        assert "fragile raised ZeroDivisionError (division by zero) in replicate" in err.splitlines()[-1]
    assert "cell at n = 20" in err
