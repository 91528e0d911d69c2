"""A study's stored cells hold only for as long as the user's code does the same."""

import importlib
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import jaxfdr as jf
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.study import cells, running
from jaxfdr.study.reading import read_study
from jaxfdr.study.store import Store
from jaxfdr.study.user_code import user_code

MODULE = """
import os, pathlib
import equinox as eqx, jax, jax.numpy as jnp, numpy as np
import jaxfdr as jf
import helper
from parts import more

def knob():
    return float(os.environ["KNOB"])

class Imported(jf.SingleStepRule):
    def level(self, k, n): return helper.VALUE / n

class FromFolder(jf.SingleStepRule):
    def level(self, k, n): return more.VALUE / n

class ImportedLate(jf.SingleStepRule):
    def level(self, k, n):
        import late
        return late.VALUE / n

class FromFile(jf.SingleStepRule):
    def level(self, k, n): return np.loadtxt(pathlib.Path(__file__).with_name("value.txt")) / n

class Step(jf.StepUpRule):
    q: float = 0.05
    def level(self, k, n): return knob() * self.q * k / n

class Hidden(jf.SingleStepRule):
    scale: float = eqx.field(default_factory=knob, repr=False)
    def level(self, k, n): return self.scale / n

class Unnamed(Hidden):
    def __repr__(self): return "a rule"

class Awkward(jf.SingleStepRule):
    shape: object = eqx.field(static=True, default=lambda x: jax.nn.relu(x))
    tags: frozenset = eqx.field(static=True, default=frozenset("abcdef"))
    def level(self, k, n):
        n = eqx.error_if(n, n < 0, "negative")
        return self.shape(knob() / n) * jnp.where(k > 0, 1, jax.random.key_data(KEY)[0])
KEY = jax.random.key(0)

class Rare(jf.Battery):
    def reject(self, tests):
        table = np.zeros(5000)
        table[2500] = knob()
        rare = jax.jit(lambda p: jnp.asarray(table)[(p * 5000).astype(int)] > 1)
        return jax.lax.cond(tests.z[0] > 7, rare, lambda p: p < 0.01, tests.pvalues)

class Bet(jf.SpendingRule):
    psi: float = 0.1
    def spend(self, wealth): return knob() * self.psi * wealth

class Counting(jf.Stream):
    def init(self): return jnp.zeros(())
    def level(self, state): return 0.05 / (1 + state)
    def update(self, state, level, pvalue): return state + knob()

class Heights(jf.Model):
    n: int
    def draw(self, draws, state): return knob() * draws.normal(), state

class OnlyLaw(jf.IIDModel):
    n: int
    def draw(self, draws, state): return knob() * jnp.ones((draws.rows, 1)), state
    def law(self): return jnp.array([knob()]), jnp.ones(1)

class Wide(jf.Noise):
    def draw(self, draws, state): return knob() * draws.normal(), state

class Logistic(jf.NullLaw):
    def sf(self, statistics): return jax.nn.sigmoid(-knob() * statistics)
    def cdf(self, statistics): return jax.nn.sigmoid(knob() * statistics)

class Scores(jf.EvidenceModel):
    n: int
    null_law = Logistic()
    def observe(self, draws, state): return jf.Evidence(draws.normal(), 0.0 * draws.positions), state

class Callback(jf.Battery):
    def reject(self, tests):
        shape = jax.ShapeDtypeStruct(tests.pvalues.shape, bool)
        return jax.pure_callback(lambda p: p < knob() / 10, shape, tests.pvalues, vmap_method="expand_dims")
"""


def simulation(procedure, model="Spikes(100, 0, 0)"):
    return f'models = "{model}"\nprocedures = "{procedure}"\nreplicates = 4000'


def search(task, procedure, options=""):
    return f'task = "{task}"\nprocedures = "{procedure}"\n[options]\nn = 5\n{options}'


class Project:
    """A folder with the module, and one value that it reads in every way."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.module, self.study, self.out = folder / "mine.py", folder / "study.toml", folder / "out"
        self.module.write_text(MODULE)
        (folder / "parts").mkdir()
        self.set(1)

    def set(self, value):
        self.monkeypatch.setenv("KNOB", str(value))
        (self.folder / "value.txt").write_text(str(value))
        for name in ("helper.py", "late.py", "parts/more.py"):
            (self.folder / name).write_text(f"VALUE = {value}")
            os.utime(self.folder / name, (1e9, 1e9))  # so that old bytecode looks current

    def keys(self, text):
        self.study.write_text(text)
        with running.jax.enable_x64(True), user_code(self.module) as code:
            return list(read_study(self.study, code).cells)

    def run(self, text, **options):
        self.study.write_text(text)
        return jf.run(self.study, self.out, module=self.module, **options).to_frame().set_index("metric")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda *_: None)
    # These tests would make the rest of the suite compile again.
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    return Project(tmp_path, monkeypatch)


CASES = {
    **{
        name: simulation(f"{name}()")
        for name in [
            "Imported",
            "FromFolder",
            "ImportedLate",
            "FromFile",
            "Hidden",
            "Unnamed",
            "Awkward",
            "Rare",
            "Counting",
        ]
    },
    "model": simulation("BH()", "Heights(20)"),
    "null_law": simulation("BH()", "Scores(20)"),
    "noise": simulation("BH()", "Spikes(20, 1, 3, noise=Wide())"),
    "exact": 'task = "exact"\nmodels = "OnlyLaw(20)"\nprocedures = "BH()"',
    "worst_case": search("worst_case", "Step()"),
    "versus": search("worst_case", "BH()", 'versus = "Step()"'),
    "tune": search("tune", "Step()"),
    "feasible_set": search("feasible_set", "AlphaInvesting(Bet())"),
}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
@pytest.mark.slow
def test_a_cell_has_another_key_exactly_when_its_code_does_something_else(project, text):
    first = project.keys(text)
    project.set(2)
    assert project.keys(text) != first
    project.set(1)
    assert project.keys(text) == first


def test_cells_without_the_users_code_keep_their_key(project):
    first = project.keys(simulation("BH()"))
    project.set(2)
    project.module.write_text(MODULE + "# edited")
    assert project.keys(simulation("BH()")) == first


def test_hidden_fields_tell_the_cells_of_a_grid_apart(project):
    assert len(project.keys(simulation("Unnamed(x)") + "\ngrid.x = [1.0, 2.0]")) == 2


def test_a_rerun_follows_an_imported_constant_and_mixes_no_replicates(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setitem(sys.modules, "helper", None)
    del sys.modules["helper"]
    callers = importlib.import_module("helper")
    text = simulation("Imported()")
    first = project.run(text)
    project.set(5)
    assert project.run(text, replicates=8000).estimate["rejections"] == pytest.approx(5, rel=0.03)
    assert jf.load(project.out).rows[0]["replicates"] == 8000 and sys.modules["helper"] is callers
    project.set(1)
    monkeypatch.setattr(Setup, "summaries", None)
    pd.testing.assert_frame_equal(project.run(text), first)


@pytest.mark.slow
def test_an_installed_class_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda *_: None)
    project = Project(tmp_path, monkeypatch)
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "installed_rules.py").write_text(MODULE.replace("import helper\nfrom parts import more", ""))
    monkeypatch.syspath_prepend(packages)
    project.module.write_text("from installed_rules import Step")
    for value in (1, 5):
        project.set(value)
        assert project.run(simulation("Step()")).estimate["fwer"] == pytest.approx(0.05 * value, abs=0.03)


def test_code_that_changes_during_a_run_is_not_saved(project, monkeypatch):
    def change_first(*arguments):
        project.set(5)
        cells.simulate_cell(*arguments)

    monkeypatch.setattr(running, "simulate_cell", change_first)
    with pytest.raises(jf.InputError, match="something else than when the run began"):
        project.run(simulation("FromFile()"))
    assert not jf.load(project.out).rows


def test_a_callback_is_never_taken_for_unchanged(project):
    assert project.keys(simulation("Callback()")) != project.keys(simulation("Callback()"))


@pytest.mark.slow
def test_keys_hold_in_another_process_and_folder_and_on_more_devices(project, tmp_path_factory):
    text = """
    models = ["Heights(20)", "OnlyLaw(20)", "Spikes(20, 1, 3, noise=Wide())"]
    procedures = ["Imported()", "Awkward()", "Rare()", "Counting()", "AlphaInvesting(Bet())"]
    """
    keys = project.keys(text)
    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "project")
    script = """
import sys, pathlib, jax
from jaxfdr.study.running import read_study, user_code
with jax.enable_x64(True), user_code(sys.argv[1]) as code:
    print(*read_study(pathlib.Path(sys.argv[2]), code).cells)
"""
    command = [sys.executable, "-c", script, moved / "mine.py", moved / "study.toml"]
    done = subprocess.run(
        command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"}, capture_output=True, text=True
    )
    assert done.stdout.split() == keys, done.stderr


@pytest.mark.slow
def test_saved_steps_of_a_search_do_not_outlive_their_code(project, monkeypatch):
    text, save = search("worst_case", "Imported()", "starts = 1"), Store.save_cell

    def interrupt(store, key, record):
        if record["complete"]:
            raise KeyboardInterrupt
        save(store, key, record)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cells, "SAVE_SECONDS", 0)
        patch.setattr(Store, "save_cell", interrupt)
        project.run(text)
    project.set(2)
    resumed = project.run(text)
    project.out = project.folder / "fresh"
    pd.testing.assert_frame_equal(resumed, project.run(text))


@pytest.mark.slow
def test_saved_steps_tell_apart_the_values_of_a_tuned_field_that_repr_hides(project):
    stored = project.run(search("tune", "Hidden()", 'parameters = "scale"')).estimate["inflation"]
    with user_code(project.module) as code:
        assert stored == jf.tune(code.names["Hidden"](), 5, "scale").get("inflation").estimate
