import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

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


def test_a_live_stream_saved_by_the_first_release_goes_on():
    # It was LiveStream(LORD(0.1)), after the first two of these p-values.
    pvalues = [1e-5, 0.3, 0.001, 0.2]
    stream = pickle.loads(Path(__file__).with_name("live_stream_0.1.0.pickle").read_bytes())
    levels = []
    for pvalue in pvalues[2:]:
        levels.append(stream.level)
        stream.test(pvalue)
    np.testing.assert_allclose(levels, jf.apply(jf.LORD(0.1), pvalues).levels[2:], rtol=1e-9)
