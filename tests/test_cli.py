import dataclasses
import io
import json
import math
import os
import subprocess
import sys

import pandas as pd
import pytest

import jaxfdr as jf
from jaxfdr.core.text import parse

SPIKES = "Spikes(n=1000, count=50, height=3.0)"


def test_formats_carry_the_figures_of_the_python_call(cli, tmp_path):
    command = ["simulate", SPIKES, "BH(q=0.1)", "Bonferroni", "--replicates", "1e3", "--seed", 5]
    expected = jf.simulate(parse(SPIKES), [jf.BH(0.1), jf.Bonferroni()], 1000, seed=5)
    code, out, err = cli(*command, "--plot", tmp_path / "plot.png")
    assert (code, out) == (0, f"{expected}\n")
    assert "on CPU" in err
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(cli(*command, "--format", "csv")[1])), expected.to_frame()
    )
    document = json.loads(cli(*command, "--format", "json")[1])
    assert [jf.Row(**row) for row in document["rows"]] == list(expected.rows)
    assert [jf.Row(**row) for row in document["differences"]] == list(expected.differences().rows)


def test_undefined_power_is_null_in_json(cli):
    out = cli("simulate", "Spikes(10, 0, 0)", "BH", "--replicates", 10, "--format", "json")[1]
    assert [row["estimate"] for row in json.loads(out)["rows"] if row["metric"] == "power"] == [None]


def test_worst_case_returns_its_means(cli):
    document = json.loads(cli("worst-case", "RIC", "--n", 6, "--starts", 1, "--format", "json")[1])
    assert len(document["means"]) == 6
    assert document["rows"][0]["estimate"] > 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SPIKES, "BH(q=1.5)"], "q must be in (0, 1), not 1.5"),
        (["Spikes(n=10, count=11, height=3)", "BH"], "count (11) cannot exceed n (10)"),
        (["Means([1, nan])", "BH"], "values[1]"),
        ([SPIKES, "BH", "--replicates", "0"], "replicates"),
        ([SPIKES, "BH", "--replicates", "many"], "--replicates"),
        (["Spieks(10, 1, 3)", "BH"], "did you mean Spikes?"),
        (['__import__("os")', "BH"], "__import__"),
        (["Spikes(10, 1, 3).__class__", "BH"], "Only constructor calls"),
        (["Spikes(10, 1, hieght=3)", "BH"], "did you mean height?"),
        (["Spikes(10, 1)", "BH"], "height"),
        (["Spikes(10.5, 1, 3)", "BH"], "whole number"),
        (["Spikes(9**9**9, 1, 3)", "BH"], "Cannot combine"),
        (["Means([1] * 99999999999)", "BH"], "at most 1,000,000"),
        (["Means(" + "[" * 80 + "]" * 80 + ")", "BH"], "nested"),
        (["Spikes(10, 1, 3", "BH"], "Cannot read"),
        (["Prior(10, [0, 1], [0.5, 0.6])", "BH"], "add up to 1"),
        (["BH", SPIKES], "The model must be"),
        ([SPIKES, "Universal()"], "A procedure must be"),
        ([SPIKES, "AlphaInvesting", "--method", "tail"], "tail path needs"),
        (["NormalSlab(1e12, 0.1, 3, 1)", "HardThreshold(2)"], "limit"),
        (["Spikes(1e12, 1, 3)", "AlphaInvesting"], "at most"),
        ([SPIKES, "BH", "--plot", "missing/plot.png"], "does not exist"),
        ([SPIKES], "PROCEDURE"),
    ],
)
def test_bad_input_gets_one_sentence(cli, arguments, cause):
    code, out, err = cli("simulate", *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    "text",
    [
        "Spikes(n=10, count=2, height=-1.5, at=[3, 7])",
        "Spikes(n=10, count=2, height=1.0, sigma=2.0, at='last')",
        "Prior(n=5, atoms=[0.0, 2.0], weights=[0.25, 0.75])",
        "AlphaInvesting(rule=Geometric(psi=0.01), w0=0.1, omega=0.2)",
    ],
)
def test_a_value_prints_as_a_call_that_reads_back(text):
    assert repr(parse(repr(parse(text)))) == repr(parse(text)) == text


def test_arithmetic_and_short_forms():
    assert repr(parse("jf.Means([3] * 2 + [-1 / 4, 10**2])")) == "Means(values=[3.0, 3.0, -0.25, 100.0])"


@pytest.mark.slow
def test_check_passes_and_names_the_device_and_its_speed(cli):
    code, out, _ = cli("check")
    assert (code, out.count("tests a second"), "MISS" in out) == (0, 4, False)
    assert "cpu" in out.splitlines()[0]


@pytest.mark.parametrize("path", ["tail", "dense", "auto"])
@pytest.mark.slow
def test_check_finds_noise_that_is_one_percent_too_wide(cli, monkeypatch, path):
    def faulty(model, *arguments, sound=jf.simulate, **options):
        sigma = 1.01 if options["method"] == path else 1.0
        return sound(dataclasses.replace(model, sigma=sigma), *arguments, **options)

    monkeypatch.setattr(jf, "simulate", faulty)
    code, out, _ = cli("check")
    assert code == 1 and "MISS" in out and "passed" not in out


def test_check_takes_nan_for_a_miss(cli, monkeypatch):
    def faulty(*arguments, sound=jf.exact, **options):
        return jf.Result(
            tuple(row._replace(estimate=math.nan) for row in sound(*arguments, **options).rows), ""
        )

    monkeypatch.setattr(jf, "exact", faulty)
    assert cli("check")[0] == 1


def test_help_does_not_load_jax():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxfdr", "--help"], capture_output=True, text=True
    )
    assert "worst-case" in run.stdout and "check" in run.stdout
    assert not {"jax", "numpy"} & {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


def test_compiled_code_is_kept_between_commands(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)

    def run(q):
        command = [sys.executable, "-m", "jaxfdr", "simulate", SPIKES, f"BH({q})", "--replicates", "10"]
        done = subprocess.run(
            command, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, capture_output=True
        )
        assert (done.returncode, done.stderr.count(b"\n")) == (0, 1), done.stderr
        return sorted(path.name for path in (tmp_path / "jaxfdr").iterdir())

    assert run(0.1) == run(0.2) != []
