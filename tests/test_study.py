import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxfdr as jf
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo import runner
from jaxfdr.numerics import runtime
from jaxfdr.search import objective
from jaxfdr.study import cells, expansion, running
from jaxfdr.study.store import Store

STUDY = """
title = "<script>alert(1)</script> $x"
models = ["Spikes(200, 10, height)"]
procedures = { "=BH" = "BH(q)", holm = "Holm(0.05)" }
replicates = 3000
seed = 7
[grid]
q = [0.1, 0.2]
height = [3]
"""
MISSED = "; target_stderr not met at the replicate limit"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a study's text into tmp_path/out, with no report unless asked for."""

    def run(text, out="out", report=False, **options):
        (path := tmp_path / "study.toml").write_text(text)
        with monkeypatch.context() as patch:
            if not report:
                patch.setattr(running, "write_report", lambda *_: None)
            return jf.run(path, tmp_path / out, **options).to_frame()

    return run


@pytest.fixture
def simulated(monkeypatch):
    """The stretches of replicates that get simulated."""
    stretches, summaries = [], Setup.summaries
    monkeypatch.setattr(
        Setup, "summaries", lambda s, seed, r, d: stretches.append(r) or summaries(s, seed, r, d)
    )
    return stretches


def test_a_study_gives_the_figures_of_simulate_and_keeps_text_as_text(run, tmp_path):
    frame, out = run(STUDY, report=True), tmp_path / "out"
    direct = jf.simulate(jf.Spikes(200, 10, 3), [jf.BH(0.2), jf.Holm(0.05)], 3000, 7).to_frame()
    pd.testing.assert_frame_equal(frame[frame.q == 0.2][direct.columns].reset_index(drop=True), direct)
    pd.testing.assert_frame_equal(jf.load(out).to_frame(), frame)
    assert set(pd.read_csv(out / "results.csv").label) == {"'=BH", "holm"}
    page = (out / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page
    assert (out / "figures/1.pdf").read_bytes().startswith(b"%PDF")
    assert {"format_version", "study", "seed", "versions", "device"} <= set(jf.load(out).manifest)


def test_only_new_work_is_done_and_old_results_stay(run, tmp_path, simulated):
    first = run(STUDY)
    simulated.clear()
    pd.testing.assert_frame_equal(run(STUDY), first)
    assert not simulated
    larger = STUDY.replace("3000", "5000").replace("0.2]", "0.2, 0.3]")
    topped_up = run(larger)
    assert sorted(simulated, key=len) == [range(3000, 5000)] * 2 + [range(5000)]
    pd.testing.assert_frame_equal(topped_up, run(larger, "fresh"), rtol=1e-9)
    simulated.clear()
    run(STUDY.replace("seed = 7", "seed = 8"))
    assert simulated == [range(3000)] * 2
    assert len(list(tmp_path.glob("out/earlier/*/results.csv"))) == 2
    pd.testing.assert_frame_equal(run(larger), topped_up)


def test_a_cell_is_set_up_once_if_there_is_room_to_keep_it(run, monkeypatch):
    built, build = [], Setup.of
    monkeypatch.setattr(Setup, "of", lambda *arguments: built.append(1) or build(*arguments))
    kept = run(STUDY)
    assert len(built) == 2
    monkeypatch.setattr(expansion, "KEPT_BYTES", 0)
    pd.testing.assert_frame_equal(run(STUDY, "rebuilt"), kept, check_exact=True)
    assert len(built) == 2 + 4


def test_a_run_that_was_cut_is_complete_for_a_lower_count(run, tmp_path):
    run(STUDY)
    store = Store(tmp_path / "out")
    key = store.manifest()["entries"][0]["key"]
    store.save_cell(key, store.cell(key) | {"complete": False})
    store.begin(store.manifest() | {"replicates": 5000})
    assert not jf.load(store.folder).complete
    run(STUDY, replicates=2000)
    assert jf.load(store.folder).complete


def test_a_target_standard_error_and_quantiles(run):
    text = (
        STUDY.replace("replicates = 3000", "target_stderr = { fdr = 0.001 }") + "[options]\nquantiles = [0.9]"
    )
    run(text.replace("0.001", "0.01"))
    frame = run(text)
    assert 0.0005 < frame[frame.metric == "fdr"].stderr.max() <= 0.001
    pd.testing.assert_frame_equal(frame, run(text, "fresh"), rtol=1e-9)


def test_a_changed_module_is_not_reused(run, tmp_path):
    source = "import jaxfdr as jf\nclass Mine(jf.SingleStepRule):\n    def level(self, k, n): return {} / n"
    text, counts = 'models = "Spikes(100, 0, 0)"\nprocedures = "Mine()"\nreplicates = 4000', []
    for level in (1, 5):
        (module := tmp_path / "mine.py").write_text(source.format(level))
        counts.append(run(text, module=module).set_index("metric").estimate["rejections"])
    assert counts == pytest.approx([1, 5], rel=0.1)


def test_a_sweep_compiles_no_more_than_two_cells(run, compilations):
    run(STUDY)
    compilations.clear()
    grid = f"q = {np.linspace(0.01, 0.6, 20).tolist()}\nheight = {list(range(1, 11))}"
    assert len(run(STUDY.split("q = [")[0] + grid)) == 200 * 18
    assert not compilations


@pytest.mark.parametrize(
    "text",
    [
        'task = "exact"\nmodels = "Spikes(9, 1, 3)"\nprocedures = "HardThreshold(t)"\ngrid.t = [1, 2]',
        'task = "feasible set"\nprocedures = "AlphaInvesting(omega=w)"\ngrid.w = [0.2, 0.5]\n'
        "options = { n = 5, tolerance = 0.1 }",
        'task = "tune"\nprocedures = "SoftThreshold(1)"\noptions = { n = 100, within = "L0Ball(5)" }',
    ],
    ids=["exact", "feasible", "tune"],
)
def test_other_tasks(run, tmp_path, text):
    assert run(text, report=True).estimate.notna().all()
    assert jf.load(tmp_path / "out").complete and (tmp_path / "out/figures/1.png").exists()


def test_a_search_plots_its_own_objective(run, tmp_path):
    text = 'task = "worst_case"\nprocedures = "RIC()"\ngrid.size = [2, 3]\n'
    text += '[options]\nn = "size"\nobjective = "fdr"\nstarts = 1\n[[plots]]\nx = "size"\nmetrics = "fdr"'
    run(text, report=True)
    assert (tmp_path / "out/figures/1.png").exists()


def test_a_search_resumes_where_it_stopped(run, monkeypatch):
    text = 'task = "worst-case"\nprocedures = "HardThreshold(2)"\n[options]\nn = 20\nstarts = 1'
    calls, compute, limit = [], objective.Objective.expected, np.inf

    def counted(*arguments):
        calls.append(1)
        if len(calls) > limit:
            raise KeyboardInterrupt
        return compute(*arguments)

    monkeypatch.setattr(objective.Objective, "expected", counted)
    whole, needed = run(text, "whole"), len(calls)
    monkeypatch.setattr(cells, "SAVE_SECONDS", 0)
    limit = needed + 60
    with pytest.raises(KeyboardInterrupt):
        run(text)
    limit = np.inf
    calls.clear()
    pd.testing.assert_frame_equal(run(text), whole)
    assert len(calls) < needed - 40


def test_a_truncated_checkpoint_falls_back_on_the_one_before(run, tmp_path, simulated, caplog, monkeypatch):
    monkeypatch.setattr(running.logging.getLogger("jaxfdr"), "propagate", True)
    run(STUDY)
    whole = run(larger := STUDY.replace("3000", "5000"))
    damaged = next(tmp_path.glob("out/cells/*.jsonl"))
    damaged.write_bytes(damaged.read_bytes()[:500])
    simulated.clear()
    pd.testing.assert_frame_equal(run(larger), whole)
    assert simulated == [range(3000, 5000)] and "is damaged" in caplog.text


def test_a_full_disk_and_a_second_run_lose_nothing(run, tmp_path, monkeypatch):
    before = run(STUDY)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(jf.InputError, match="No space left"):
        patch.setattr(os, "fsync", full)
        run(STUDY.replace("3000", "5000"))
    with Store(tmp_path / "out").locked(), pytest.raises(jf.InputError, match="Another run"):
        run(STUDY)
    pd.testing.assert_frame_equal(jf.load(tmp_path / "out").to_frame(), before)


def test_a_folder_with_other_results_is_left_alone(run, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(jf.InputError, match="not a study's"):
        run(STUDY, ".")
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("replicates", "replicats", "did you mean replicates?"),
        ("BH(q)", "mine(q=q)", "needs --module"),
        ("BH(q)", "BH(qq)", "procedures at q = 0.1, height = 3: Unknown name 'qq'; did you mean q?"),
        ("0.2]", "1.5]", "at q = 1.5"),
        ("BH(q)", "BH(q=0.1)", "no call or option uses q"),
        ("[3]", "[3]\n[options]\nlos = 1", "options: Unknown key 'los'; did you mean loss?"),
        ("[3]", "[3]\n[[plots]]\nx = 'hight'", "plots: Unknown x 'hight'; did you mean height?"),
        ("[3]", str(list(range(20_000))), "limit is 20,000"),
        ("seed = 7", "seed = ", "line 6"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_before_any_work(cli, tmp_path, old, new, cause):
    (path := tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    code, _, err = cli("run", path, "--out", tmp_path / "out")
    assert (code, err.count("\n")) == (2, 1) and cause in err
    assert not (tmp_path / "out").exists()


def test_dry_run(cli, tmp_path):
    (path := tmp_path / "study.toml").write_text(STUDY)
    forecast = json.loads(cli("run", path, "--dry-run", "--format", "json")[1])
    assert forecast["cells"] == 2 and forecast["seconds"] > 0 and forecast["memory_bytes"] > 0


def test_a_folder_gives_its_differences_and_what_is_left_to_do(cli, run, tmp_path, monkeypatch):
    run(STUDY)
    path, out = tmp_path / "study.toml", tmp_path / "out"
    assert "2 cells, with nothing left" in cli("run", path, "--dry-run", "--out", out)[1]
    monkeypatch.setattr(running, "_seconds_per_replicate", lambda *_: 1.0)
    assert jf.dry_run(path, out, replicates=4000).seconds == jf.dry_run(path, replicates=1000).seconds

    alone = jf.simulate(jf.Spikes(200, 10, 3), [jf.BH(0.2), jf.Holm(0.05)], 3000, seed=7)
    for index, (baseline, label) in enumerate([("=BH", "holm - =BH"), ("holm", "=BH - holm")]):
        row = jf.load(out).differences(baseline).to_frame().query("q == 0.2 and metric == 'power'").iloc[0]
        expected = alone.differences(index).get("power")
        assert (row.label, row.procedure) == (label, expected.procedure)
        assert [row.estimate, row.stderr, row.low, row.high] == pytest.approx(expected[3:7])

    frame = jf.load(out).to_frame().query("metric == 'fdr'")
    first, second = jf.plots.plot_lines(frame, "q", panels="label", by="label").axes
    assert first.get_ylim() == second.get_ylim()

    (out / "manifest.json").write_text(json.dumps(Store(out).manifest() | {"replicates": 4000}))
    assert all("cut short at 3000" in row["figure_kind"] for row in jf.load(out).differences().rows)


RELEASED = Path(__file__).with_name("studies_0.2.0")


@pytest.mark.parametrize("name", ["simulation", "search"])
def test_a_folder_from_the_first_release_opens_whole(name):
    stored = pd.read_csv(RELEASED / name / "results.csv", keep_default_na=False)
    results = jf.load(RELEASED / name)
    assert results.complete and results.manifest["versions"]["jaxfdr"] == "0.2.0"
    frame = results.to_frame()
    pd.testing.assert_frame_equal(frame.drop(columns="figure_kind"), stored, check_dtype=False)
    bound, found = "; lower bound on the worst case", "; under the worst model found"
    assert frame.figure_kind.tolist() == {
        "simulation": ["simulated" + MISSED * (metric == "risk") for metric in frame.metric],
        "search": ["computed" + bound] + ["computed" + found] * 2
        + ["simulated" + bound, "simulated" + found, "computed" + found],
    }[name]  # fmt: skip


@pytest.mark.parametrize(
    ("note", "kind"),
    [
        ("Exact; low and high bracket the numerical error.", "computed"),
        (
            "Exact; low and high bracket the numerical error, which is above the tolerance.",
            "tolerance not met",
        ),
        ("The worst of all processes of means of at least 0; low and high", "negative means not searched"),
        ("A local optimum in psi. Its worst case:\nThe worst of all processes", "tuned to a local optimum"),
    ],
)
def test_the_other_notes_of_the_first_release(tmp_path, note, kind):
    store = Store(shutil.copytree(RELEASED / "search", tmp_path / "old"))
    record = store.cell(key := store.manifest()["entries"][0]["key"])
    record["result"]["note"] = note
    store.save_cell(key, record)
    assert jf.load(store.folder).rows[0]["figure_kind"].removeprefix("computed; ") == kind


def test_a_folder_from_the_first_release_is_kept(run, tmp_path):
    folder = shutil.copytree(RELEASED / "simulation", tmp_path / "out")
    old, cells = jf.load(folder), {path: path.read_bytes() for path in (folder / "cells").iterdir()}
    again = run(old.manifest["study"])
    np.testing.assert_allclose(again.estimate, old.to_frame().estimate, rtol=1e-6)  # the same replicates
    assert all(path.read_bytes() == saved for path, saved in cells.items())


def test_every_output_says_that_a_target_was_missed(run, tmp_path):
    frame = run(STUDY.replace("seed = 7", "target_stderr = { risk = 1e-4, fdr = 0.1 }"), report=True)
    expected = ["simulated" + MISSED * (metric == "risk") for metric in frame.metric]
    assert (
        frame.figure_kind.tolist()
        == expected
        == pd.read_csv(tmp_path / "out/results.csv").figure_kind.tolist()
    )
    assert (tmp_path / "out/report.html").read_text().count(MISSED) == 4 + 1
    assert MISSED in repr(jf.load(tmp_path / "out"))
    assert set(run(STUDY.replace("seed = 7", "")).figure_kind) == {"simulated"}  # the same cells


def test_a_target_is_not_met_without_a_standard_error(run):
    text = 'models = "Spikes(20, 2, 3, noise=StudentT(3))"\nprocedures = "BH()"\ntarget_stderr = { risk = 1 }'
    assert "target_stderr not met" in run(text).set_index("metric").figure_kind["risk"]


@pytest.mark.parametrize(
    "goals",
    [("replicates = 4096", "replicates = 9000"), ("target_stderr.fdr = 0.1", "target_stderr.fdr = 1e-4")],
)
def test_a_cell_that_met_an_earlier_goal_is_cut_short_of_a_higher_one(run, tmp_path, monkeypatch, goals):
    def interrupt(*_):
        raise KeyboardInterrupt

    first, second = (STUDY.replace("replicates = 3000", goal) for goal in goals)
    run(first)
    monkeypatch.setattr(Setup, "summaries", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(second)
    assert not jf.load(tmp_path / "out").complete
    assert set(pd.read_csv(tmp_path / "out/results.csv").figure_kind) == {
        "simulated; cut short at 4096 replicates"
    }


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_running_out_of_memory_halves_the_batch(monkeypatch, error):
    model, compiled = jf.Spikes(200, 10, 3), runner._compiled
    usual = jf.simulate(model, jf.BH(), 1000)

    def small_device(kernel):
        def launch(job, *arguments):
            if job.layout.lanes > 32:
                raise error("RESOURCE_EXHAUSTED: Out of memory")
            return compiled(kernel)(job, *arguments)

        return launch

    monkeypatch.setattr(runner, "_compiled", small_device)
    pd.testing.assert_frame_equal(jf.simulate(model, jf.BH(), 1000).to_frame(), usual.to_frame(), rtol=1e-6)


def test_an_unused_gpu_is_pointed_out(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(runtime.jax, "config", type("Config", (), {"jax_platforms": None}))
    monkeypatch.setattr(runtime, "_NVIDIA_DRIVER", tmp_path / "driver")
    assert runtime.unused_gpu_advice() is None
    (tmp_path / "driver").touch()
    assert "jax[cuda13]" in runtime.unused_gpu_advice()


LONG = 'models = "Spikes(200, 10, 3)"\nprocedures = "BH(q)"\nreplicates = 5e6\ngrid.q = [0.1, 0.2]'
# Saves after every stretch, and skips the report, so that a short study shows what a long one would.
EAGER = (
    "from jaxfdr.study import cells, running; cells.SAVE_SECONDS = 0; running.write_report = lambda *_: 0\n"
)


def start(folder, *arguments, text=LONG, before="", **environment):
    if not (folder / "study.toml").exists():  # another process may be reading it
        (folder / "study.toml").write_text(text)
    command = [
        sys.executable,
        "-c",
        EAGER + before + "\nfrom jaxfdr.cli import main; main()",
        "run",
        folder / "study.toml",
    ]
    command += ["--out", folder / "out", *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def finish(process):
    try:
        return process.communicate(timeout=120)[1].decode()
    finally:
        process.kill()


def await_a_new_save(folder, process):
    def saves():
        try:
            return {path.read_bytes() for path in folder.glob("out/cells/*.jsonl")}
        except FileNotFoundError:  # renamed between the listing and the read
            return saves()

    before, deadline = saves(), time.monotonic() + 120
    while not saves() - before and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)


def pair(folder, text=LONG, leader="", follower="", **environment):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Gloo listens on the host name's address, which is not loopback here")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        start(
            folder,
            "--coordinator",
            address,
            "--processes",
            2,
            "--process-id",
            rank,
            text=text,
            before=before,
            **environment,
        )
        for rank, before in enumerate((leader, follower))
    ]


@pytest.mark.slow
def test_a_killed_or_interrupted_run_resumes_to_the_same_table(run, tmp_path):
    for stop in (signal.SIGKILL, signal.SIGINT):
        await_a_new_save(tmp_path, process := start(tmp_path))
        process.send_signal(stop)
        assert "Traceback" not in finish(process)
    assert len(pd.read_csv(tmp_path / "out/results.csv")) >= 9
    pd.testing.assert_frame_equal(run(LONG), run(LONG, "unbroken"), check_exact=True)


ENDLESS = LONG.replace("5e6", "1e12")
# Saves only when it is told to stop, and leaves a sign once there is work to lose.
UNSAVED = """
import pathlib, sys
cells.SAVE_SECONDS, merged = 1e9, cells.merged
cells.merged = lambda *parts: (merged(*parts), pathlib.Path(sys.argv[2]).with_name("sign").touch())[0]
"""


def await_the_sign(folder, process):
    deadline = time.monotonic() + 120
    while not (folder / "sign").exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)


def assert_ended_and_saved(folder, processes):
    errors = [finish(process) for process in processes]
    assert [process.returncode for process in processes] == [-signal.SIGTERM] * len(processes), errors
    table = pd.read_csv(folder / "out/results.csv")
    assert len(table) == 9 and table.figure_kind.str.contains("cut short").all()


def test_sigterm_saves_and_exits(tmp_path):
    await_the_sign(tmp_path, process := start(tmp_path, text=ENDLESS, before=UNSAVED))
    process.terminate()
    assert_ended_and_saved(tmp_path, [process])


@pytest.mark.slow
def test_sigterm_does_not_wait_for_an_endless_step(tmp_path):
    stuck = """
import pathlib, sys, time
running._GRACE_SECONDS = 0.1
running.simulate_cell = lambda *_: (pathlib.Path(sys.argv[2]).with_name("sign").touch(), time.sleep(1000))
"""
    await_the_sign(tmp_path, process := start(tmp_path, before=stuck))
    process.terminate()
    finish(process)
    assert process.returncode == -signal.SIGTERM and (tmp_path / "out/results.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [(0, 1), (0,), (1,)], ids=["both", "leader", "follower"])
def test_sigterm_to_any_process_saves_and_ends_a_cluster(tmp_path, ranks):
    both = pair(tmp_path, ENDLESS, leader=UNSAVED)
    await_the_sign(tmp_path, both[0])
    for rank in ranks:
        both[rank].terminate()
    assert_ended_and_saved(tmp_path, both)


def slowed(module, name, seconds):
    return f"""
import time, {module} as module
def slow(*parts, usual=module.{name}, waits=[{seconds}]):
    time.sleep(waits.pop() if waits else 0)
    return usual(*parts)
module.{name} = slow
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [("jaxfdr.study.running", "read_study"), ("jaxfdr.montecarlo.runner", "_sharded")],
    ids=["checks", "compiles"],
)
def test_a_cluster_waits_for_a_slow_leader(tmp_path, step):
    both = pair(tmp_path, LONG.replace("5e6", "1e4"), leader=slowed(*step, 35), JAX_NUM_CPU_DEVICES="2")
    errors = [finish(process) for process in both]
    assert [process.returncode for process in both] == [0, 0], errors
    assert jf.load(tmp_path / "out").complete


@pytest.mark.slow
def test_followers_outwait_the_limit_on_a_collective(tmp_path):
    text = 'task = "exact"\nmodels = "Spikes(9, 1, 3)"\nprocedures = "HardThreshold(2)"'
    limit = "--xla_cpu_collective_timeout_seconds=8"  # in place of half an hour
    both = pair(tmp_path, text, leader=slowed("jaxfdr.study.running", "write_report", 12), XLA_FLAGS=limit)
    errors = [finish(process) for process in both]
    assert [process.returncode for process in both] == [0, 0], errors


@pytest.mark.slow
def test_a_follower_with_other_chunks_is_refused(tmp_path):
    both = pair(tmp_path, follower="from jaxfdr.montecarlo import plan; plan._CPU_CHUNK_TESTS >>= 1")
    assert "another kind or size of device" in [finish(process) for process in both][1]
    assert not jf.load(tmp_path / "out").rows


@pytest.mark.slow
def test_devices_and_processes_draw_the_same_replicates(run, tmp_path):
    alone = run(LONG, "alone")
    for name in ("pair", "mixed"):
        (tmp_path / name).mkdir()
    both = pair(tmp_path / "pair")
    assert [(finish(process), process.returncode)[1] for process in both] == [0, 0]
    leader, follower = pair(tmp_path / "mixed")
    await_a_new_save(tmp_path / "mixed", leader)
    follower.kill()
    assert "run it again" in [finish(follower), finish(leader)][1]
    finish(start(tmp_path / "mixed", JAX_NUM_CPU_DEVICES="4"))
    for name, devices in (("pair", 2), ("mixed", 4)):
        results = jf.load(tmp_path / name / "out")
        assert results.complete and results.manifest["devices"] == devices
        frame, counts = results.to_frame(), alone.metric.str.endswith("rejections")
        pd.testing.assert_frame_equal(frame, alone, rtol=1e-9)
        assert (frame.estimate == alone.estimate)[counts].all()
