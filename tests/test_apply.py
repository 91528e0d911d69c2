import json
import os
import pickle
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.data.sorting import ascending_order

CLEAN = "gene,p\na,0.001\nb,0.6\nc,\nd,0.02\n"


@pytest.mark.parametrize("kind", [jf.BH, jf.StepDown])
@pytest.mark.parametrize("n", [3, 5, 7, 49, 1000, 9000])
def test_ties_on_a_cutoff_reject_and_agree_with_the_adjusted_value(kind, n):
    for pvalues in (0.05 * np.arange(1, n + 1) / n, np.arange(1, n + 1) / (20 * n)):
        on, above = jf.apply(kind(0.05), pvalues), jf.apply(kind(0.05), pvalues * (1 + 1e-12))
        assert on.rejected.all() and (on.adjusted <= 0.05).all()
        assert not above.rejected.any() and (above.adjusted > 0.05).all()


def test_a_z_score_on_the_threshold_rejects():
    for t in np.linspace(0, 37, 200):
        assert jf.apply(jf.HardThreshold(t), z=[-t]).rejected[0]


def test_the_fast_argsort_on_near_ties():
    rng = np.random.default_rng(0)
    near_ties = rng.choice([0, -0.0, 1e-300, 0.5, 1], 4000) * (1 - 1e-16 * np.arange(4000))
    values = rng.permutation(np.append(near_ties, rng.random(1000)))
    order, ascending = ascending_order(values)
    np.testing.assert_array_equal(ascending, np.sort(values))
    assert sorted(order) == list(range(5000)) and (values[order] == ascending).all()


def test_a_subnormal_p_value_keeps_its_adjusted_value():
    assert jf.apply(jf.BH(), [0.5, 1e-310]).adjusted.tolist() == [0.5, 2e-310]


def test_what_a_rule_reports_for_each_test_is_in_input_order():
    class Echoing(jf.SingleStepRule):
        def level(self, k, n):
            return 0.05

        def report(self, tests):
            return {"echo": tests.z}

    z = [1.0, -3.0, np.nan, 2.0]
    np.testing.assert_array_equal(jf.apply(Echoing(), z=z).details["echo"], z)


@pytest.mark.parametrize("bad", [-0.1, 1.5, np.inf, "high"])
def test_an_impossible_value_names_its_row(bad):
    with pytest.raises(jf.InputError, match=r"Row 2 \(index 1\)"):
        jf.apply(jf.BH(), [0.1, bad, 0.2])


def test_frames_keep_their_index_and_columns():
    frame = pd.DataFrame({"Z score": [8.0, None, 0.4], "estimate": [1, 2, 3]}, index=list("xyz"))
    out = jf.apply(jf.SoftThreshold(1), frame.convert_dtypes(), sigma=2).to_frame()
    assert list(out.index) == list("xyz") and list(out.estimate) == [1, 2, 3]
    np.testing.assert_array_equal(out.estimate_jaxfdr, [6, np.nan, 0])
    assert list(frame.columns) == ["Z score", "estimate"]


def test_a_masked_value_is_missing():
    assert jf.apply(jf.Bonferroni(), np.ma.array([0.04, 0.0], mask=[0, 1])).rejected.tolist() == [True, False]


def test_works_in_a_callers_float32_jit_with_a_traced_level():
    pvalues = np.array([0.001, np.nan, 0.02, 0.9], np.float32)
    for kind in (jf.BH, jf.LORD):
        count = jax.jit(jax.vmap(lambda q, kind=kind: jf.apply(kind(q), pvalues).rejected.sum()))
        counts = count(np.array([0.01, 0.5]))
        assert counts.tolist() == [jf.apply(kind(q), pvalues).rejected.sum() for q in (0.01, 0.5)]


@pytest.mark.parametrize(
    ("procedure", "z", "expected"),
    [
        (jf.HardThreshold(18), [14, 20], [0, 1]),
        (jf.SoftThreshold(18, sides=1), [-20, 17, 20], [0, 0, 1]),
        (jf.BH(1e-60), [14, 16, 17], [0, 0, 1]),  # p = 2e-44, 1e-57 and 8e-65
        (jf.Holm(1e-60), [14, 16, 17], [0, 0, 1]),
        (jf.PenalizedFDR(1e-60), [14, 16, 17], [0, 0, 1]),
        (jf.WeightedBH(1e-60, [1, 1, 1]), [14, 16, 17], [0, 0, 1]),
        (jf.LORD(1e-60), [14, 16, 17], [0, 0, 1]),
        (jf.AlphaInvesting(w0=0.005), [15, 18], [0, 1]),  # the level is 2e-65
        (jf.AlphaInvesting(jf.Geometric(0.5), 0.5), [0] * 200 + [15, 17], [0] * 201 + [1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_far_tails_in_a_callers_float32(procedure, z, expected):
    def decide(z):
        return jf.apply(procedure, z=z).rejected

    def in_scan(rows):
        return jax.lax.scan(lambda _, z: (None, decide(z)), None, rows)[1]

    z = np.array(z, np.float32)
    for rejected in (decide(z), jax.jit(decide)(z), jax.vmap(in_scan)(z[None, None])[0, 0]):
        assert rejected.tolist() == expected


def test_a_subnormal_float32_is_not_zero():
    decide = jax.jit(lambda p: jf.apply(jf.Uncorrected(1e-42), p).rejected)
    assert decide(np.array([1e-40, 1e-44], np.float32)).tolist() == [False, True]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, jnp.bfloat16])
@pytest.mark.parametrize(
    ("procedure", "name", "values"),
    [
        (jf.BH(0.05), "pvalues", [0.01, 0.02, 0.03, 0.04, 0.05]),
        (jf.WeightedBH(0.05, [1] * 5), "pvalues", [0.01, 0.02, 0.03, 0.04, 0.05]),
        (jf.Bonferroni(0.1), "pvalues", [0.1 / 3] * 3),
        (jf.HardThreshold(2.1), "z", [2.1, -2.1]),
        (jf.AlphaInvesting(jf.Geometric(0.1), 0.7, 0), "pvalues", [0.07, 0.063, 0.0567]),
        (jf.AlphaInvesting(jf.Geometric(0.5), 4 * stats.norm.sf(2.1)), "z", [2.1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ties_reject_in_every_precision(procedure, name, values, dtype):
    def decide(values):
        return jf.apply(procedure, **{name: values}).rejected

    weaker = 1 + (1 if name == "pvalues" else -1) * max(4 * float(jnp.finfo(dtype).eps), 1e-6)
    tied, missed = np.array(values).astype(dtype), (np.array(values) * weaker).astype(dtype)
    for run in (decide, jax.jit(decide)):
        assert run(tied).all() and not run(missed).any()
    if isinstance(procedure, jf.Stream) and name == "pvalues" and dtype != jnp.bfloat16:
        assert all(map(jf.LiveStream(procedure).test, tied))


def test_ties_in_a_float32_series_and_with_a_traced_level():
    pvalues = np.arange(1, 6) / 100
    for dtype in ("float32", "Float32"):
        found = jf.apply(jf.BH(0.05), pd.Series([*pvalues, None], dtype=dtype))
        assert found.rejected.sum() == 5 and found.pvalues[4] == np.float32(0.05)
    found = jax.jit(lambda q: jf.apply(jf.BH(q), pvalues / 5))(0.01)
    assert found.rejected.all() and (found.adjusted <= 0.01).all()


def test_concrete_tests_keep_their_precision_and_checks_under_a_traced_procedure():
    def decide(procedure, **tests):
        return jax.jit(lambda procedure: jf.apply(procedure, **tests).rejected)(procedure).tolist()

    assert decide(jf.HardThreshold(18), pvalues=np.array([1e-60, 1e-80])) == [False, True]
    assert decide(jf.HardThreshold(2.1), z=np.ma.array([2.1, 2.09, 9], mask=[0, 0, 1])) == [
        True,
        False,
        False,
    ]
    with pytest.raises(jf.InputError, match="Row 1"):
        decide(jf.BH(), pvalues=[-3, 0.5])


def test_a_float32_tie_with_a_streams_lam_is_not_charged():
    procedure, pvalues = jf.SAFFRON(lam=0.33), np.full(3, 0.33, np.float32)
    live = jf.LiveStream(procedure)
    first = live.level
    live.test(pvalues[0])
    assert live.level == first
    for run in (partial(jf.apply, procedure), jax.jit(partial(jf.apply, procedure))):
        np.testing.assert_allclose(run(pvalues).levels, first, rtol=1e-6)


def test_gradients_in_a_callers_float32():
    z, pvalues = np.array([14, 20, -21], np.float32), np.array([0.01, 0.05, 0.6], np.float32)
    shrunk = jax.jit(lambda t, z: jf.apply(jf.SoftThreshold(t), z=z).estimates @ jnp.arange(1.0, 4))
    in_t, in_z = jax.grad(shrunk, (0, 1))(18.0, z)
    assert in_t == 1 and in_z.tolist() == [0, 2, 3]
    adjusted = jax.jit(lambda p: jf.apply(jf.BH(), p).adjusted.sum())
    np.testing.assert_allclose(jax.vmap(jax.grad(adjusted))(pvalues[None]), [[3, 1.5, 1]], rtol=1e-6)
    # LOND's levels are proportional to q while the decisions stay the same.
    spent, slope = jax.value_and_grad(lambda q: jf.apply(jf.LOND(q), pvalues).levels.sum())(0.1)
    assert float(slope) == pytest.approx(float(spent) / 0.1, rel=1e-6)


ON_ONE_SEQUENCE = """
import jax, numpy as np, jaxfdr as jf

first, second = jax.devices()
jax.config.update("jax_default_device", second)  # it stands in for a GPU
used = set()

class Watched(jf.Stream):
    def init(self):
        return jax.numpy.zeros(())
    def level(self, state):
        used.add(jax.config.jax_default_device)
        return state + 0.05
    def update(self, state, level, pvalue):
        return state

x = np.random.default_rng(0).normal(size=(20, 3))
jf.LiveStream(Watched()), jf.apply(Watched(), z=x[:, 0]), jax.clear_caches(), used.clear()  # checks the class
jf.LiveStream(Watched()).test(0.5), jf.apply(Watched(), z=x[:, 0]), jf.select(x, x.sum(1), Watched(), sigma=1)
assert used == {first}, used
"""


def test_one_sequence_runs_on_the_cpu_whatever_the_default_device():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", ON_ONE_SEQUENCE], env=environment, check=True)


def test_one_sequence_still_runs_without_a_cpu_backend(monkeypatch):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return jax.devices()

    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert jf.LiveStream(jf.LORD()).test(1e-9) and jf.apply(jf.LORD(), [1e-9]).rejected[0]


def test_a_live_stream_matches_the_batch_across_a_pickle():
    pvalues = np.random.default_rng(0).random(60) ** 6
    pvalues[7] = np.nan
    batch, live = jf.apply(jf.SAFFRON(), pvalues), jf.LiveStream(jf.SAFFRON())
    with pytest.raises(jf.InputError, match="test 1"):
        live.test(2)
    for index, p in enumerate(pvalues):
        assert np.isnan(p) or live.level == pytest.approx(batch.levels[index], rel=1e-12)
        assert live.test(p) == batch.rejected[index]
        live = pickle.loads(pickle.dumps(live))
    assert (live.tests, live.rejections) == (59, batch.rejected.sum())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ","),
        "Results, with p\n\n" + CLEAN.replace(",p", ", P-Value ").replace("b,", ",\n\nb,"),
        "gene   p\na  0.1%\nb  6E-1\nc  NA\nd  .02\n",
        'p\n0,001\n0,6\n""\n\n0,02\n',
        "0.001\n0.6\nNaN\n0.02",
    ],
)
def test_files_as_people_save_them(cli, tmp_path, text):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    document = json.loads(cli("apply", path, "BH", "--format", "json")[1])
    assert document["rejected"] == [True, False, False, True]
    assert [row["adjusted"] for row in document["rows"]] == pytest.approx([0.003, 0.6, None, 0.03])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p,z\n0.1,2\n", "Cannot tell which column"),
        ("gene,p\na,0,05\n", "Line 2 has 3 cells"),
        ("gene,p\n\na,<0.001\n", "line 3"),
        ("gene,p\na,0.1\nTotal,0.1\n", "summary"),
        ("<0.001\n0.02\n0.04\n", "line 1"),
        ("gene,p\n", "no rows"),
        ("", "no rows"),
        (",,\n,,\n", "no rows"),
    ],
)
def test_an_ambiguous_file_names_the_cause(cli, tmp_path, text, cause):
    (path := tmp_path / "data.csv").write_text(text)
    code, out, err = cli("apply", path, "BH")
    assert (code, out) == (2, "") and cause in err


def test_other_columns_stay_text(cli, tmp_path):
    (path := tmp_path / "data.csv").write_text("id,stat\n007,-4\n=SUM(A1),0.5\n")
    lines = cli("apply", path, "BH", "--column", "STAT", "--z", "--format", "csv")[1].splitlines()
    assert [line.split(",")[:2] for line in lines] == [["id", "stat"], ["007", "-4"], ["'=SUM(A1)", "0.5"]]
