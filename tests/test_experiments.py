"""The runner of the experiments: its forecasts, on a pretended clock, and resuming."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from experiments import cases
from experiments.__main__ import main
from experiments.cases import Cases, Run
from experiments.conjectures import edges_at

COMPILING = 7


class Work:
    """Takes `rate` seconds for each unit of size, and longer at first."""

    def __init__(self, rate=1.0):
        self.rate, self.now, self.sizes, self.fails_at = rate, 0.0, [], None

    def square(self, size):
        if size == self.fails_at:
            raise KeyboardInterrupt
        self.now += self.rate * size + COMPILING * (not self.sizes)
        self.sizes.append(size)
        return size**2

    def run(self, folder, sizes, trials=()):
        kind = Cases(self.square, zip(sizes), cost=lambda size: size, trials=zip(trials))
        return Run("squares", [kind], folder)


@pytest.fixture
def work(monkeypatch):
    work = Work()
    monkeypatch.setattr(cases, "perf_counter", lambda: work.now)
    return work


@pytest.mark.parametrize("rate", [0.01, 1, 30])
@pytest.mark.parametrize("trials", [[], [0.1, 0.5, 5000]])
def test_the_forecast_comes_early_and_follows_the_device(work, tmp_path, rate, trials):
    work.rate, sizes = rate, [10_000, 1, 100, 2, 10]
    run = work.run(tmp_path, sizes, trials)
    forecast = run.forecast(save=True)
    assert work.now < forecast / 10
    assert run.finish() == [[size**2 for size in sizes]]
    assert forecast == pytest.approx(work.now)
    assert work.sizes == sorted([*trials[:2], *sizes])


def test_a_long_run_says_how_much_is_left(work, tmp_path, capsys):
    run = work.run(tmp_path, [1, 2, 100, 3600])
    run.forecast(save=True)
    run.finish()
    assert capsys.readouterr().out == "squares: 3 of 4 cases done, about 1:00:00 (h:mm:ss) to go\n"


def test_an_interrupted_run_repeats_no_finished_case(work, tmp_path):
    sizes, work.fails_at = [1, 2, 100, 200], 200
    run = work.run(tmp_path, sizes)
    run.forecast(save=True)
    with pytest.raises(KeyboardInterrupt):
        run.finish()
    work.fails_at = None
    run = work.run(tmp_path, sizes)
    run.forecast(save=True)
    assert run.finish() == [[1, 4, 10_000, 40_000]]
    assert work.sizes == sizes


def test_cases_of_an_edited_script_are_not_taken_up(tmp_path):
    script, results = tmp_path / "script.py", []
    for power in (2, 3):
        script.write_text(f"def power(x): return x ** {power}")
        exec(compile(script.read_text(), script, "exec"), names := {})
        run = Run("powers", [Cases(names["power"], [(2,)])], tmp_path)
        run.forecast(save=True)
        results.append(run.finish())
    assert results == [[[4]], [[8]]]


def test_saved_arrays_keep_their_precision(tmp_path):
    def third():
        with jax.enable_x64(True):
            return jnp.asarray(1 / 3)

    run = Run("third", [Cases(third, [()])], tmp_path)
    run.forecast(save=True)
    assert float(run.finish()[0][0]) == 1 / 3


def test_a_dry_run_forecasts_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("experiments.__main__.keep_compiled_code", lambda: None)
    options = ["--size", "smoke", "--out", str(tmp_path)]
    main(["tukey", "testimator", "--dry-run", *options])
    said = [line.split(" about ")[0] for line in capsys.readouterr().out.splitlines()]
    assert said == ["tukey: likely to take", "testimator: likely to take"]
    assert not list(tmp_path.iterdir())

    main(["testimator", *options])
    at_zero = pd.read_csv(tmp_path / "testimator.csv").query("mean == 0 and level == 0.05")
    assert at_zero.estimate.tolist() == pytest.approx([0.2791, 0, 0.2791], abs=1e-4)  # 2zφ(z) + 0.05
    assert not list((tmp_path / "unfinished").iterdir())


@pytest.mark.parametrize(("x", "heights"), [(1, [1.5, 3]), (2, [2, 5]), (3, [2.5, 4])])
def test_the_edges_of_a_polygon(x, heights):
    assert edges_at(np.array([[0, 1], [4, 3], [2, 5]]), x) == pytest.approx(heights)
