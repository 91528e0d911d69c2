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
from statsmodels.stats.multitest import multipletests

import jaxfdr as jf
from jaxfdr.data.sorting import ascending_order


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


RULES = {"fdr_bh": jf.BH, "holm": jf.Holm, "simes-hochberg": jf.Hochberg, "bonferroni": jf.Bonferroni}
RULES["fdr_by"] = jf.BY


@pytest.mark.parametrize("method", RULES)
def test_top_hits_are_adjusted_as_if_the_other_p_values_were_1(method):
    z = np.random.default_rng(0).normal(3, 1, 30).round(1)
    pvalues = 2 * stats.norm.sf(abs(z))
    rejected, adjusted, *_ = multipletests(np.append(pvalues, np.ones(170)), 0.05, method)
    assert 0 < rejected.sum() < 30
    for tests in ({"pvalues": [*pvalues, None]}, {"z": [*z, None]}):
        found = jf.apply(RULES[method](0.05), **tests, n=200)
        np.testing.assert_allclose(found.adjusted[:30], adjusted[:30], rtol=1e-12)
        np.testing.assert_array_equal(found.rejected[:30], rejected[:30])


def test_numpy_and_compiled_code_decide_alike(x64):
    rng = np.random.default_rng(1)
    pvalues = (rng.random((60, 12)) ** rng.integers(1, 9, (60, 1))).round(3)
    for rule in (jf.BH(0.1), jf.Holm(0.1), jf.Bonferroni(0.1)):
        found, traced = jf.apply(rule, pvalues, axis=1), jax.jit(partial(jf.apply, rule, axis=1))(pvalues)
        np.testing.assert_array_equal(found.rejected, traced.rejected)
        np.testing.assert_allclose(found.adjusted, traced.adjusted, rtol=1e-12)


@pytest.mark.parametrize("axis", [0, 1, -1, None, (0, 2)])
def test_an_axis_as_in_scipy(axis):
    pvalues = np.random.default_rng(2).random((5, 4, 3)) ** 3
    found = jf.apply(jf.BH(), pvalues, axis=axis)
    if axis == (0, 2):
        slices = [stats.false_discovery_control(pvalues[:, j], axis=None).reshape(5, 3) for j in range(4)]
        expected = np.stack(slices, 1)
    else:
        expected = stats.false_discovery_control(pvalues, axis=axis).reshape(pvalues.shape)
    np.testing.assert_allclose(found.adjusted, expected, rtol=1e-12)
    np.testing.assert_array_equal(found.rejected, expected <= 0.05)
    assert len(found.to_frame()) == 60


def test_each_group_is_adjusted_alone():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"tissue": rng.choice(list("abc"), 200), "sex": rng.integers(2, size=200)})
    frame["p"] = rng.random(200) ** 3
    for by in ("tissue", ["tissue", "sex"], frame.sex, list(frame.tissue)):
        expected = frame.groupby(by).p.transform(stats.false_discovery_control)
        np.testing.assert_allclose(jf.apply(jf.BH(), frame, by=by).adjusted, expected, rtol=1e-12)
    shares = jf.apply(jf.Storey(), frame, by="tissue").to_frame().pi0
    expected = frame.groupby("tissue").p.transform(lambda p: (1 + (p >= 0.5).sum()) / (len(p) / 2))
    np.testing.assert_allclose(shares, expected)


def test_each_slice_of_a_randomised_rule_has_its_own_draws_under_jit_too():
    def coins(pvalues, key):
        return jax.random.uniform(key, pvalues.shape, np.float32) > pvalues

    def decide(pvalues):
        return jf.apply(coins, pvalues, axis=1, seed=3).rejected

    halves = np.full((2, 30), 0.5)
    found = decide(halves)
    assert (found[0] != found[1]).any()
    np.testing.assert_array_equal(jax.jit(decide)(halves), found)


def test_rows_with_no_test_and_no_label_are_no_group():
    rule = jf.Graphical(0.05, [1, 0], [[0, 1], [0, 0]])
    found = jf.apply(rule, [0.01, 0.04, np.nan, 0.2, 0.01], by=["a", "a", None, "b", "b"])
    np.testing.assert_allclose(found.adjusted, [0.01, 0.04, np.nan, 0.2, 0.2])
    assert "in 2 groups" in found.summary
    assert list(jf.apply(jf.BH(), z=[np.nan], by=[None]).to_frame())[-2:] == ["adjusted", "estimate"]


def test_weights_from_a_column():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"p": rng.random(40) ** 4, "w": rng.exponential(size=40), "g": np.arange(40) % 2})
    frame.loc[0, "w"], frame.loc[1, ["p", "w"]] = 0, np.nan
    tested = frame.drop(index=1)
    scaled = tested.p / (tested.w / tested.groupby("g").w.transform("mean"))
    for method in ("fdr_bh", "fdr_by", "bonferroni"):
        expected = (
            scaled.clip(upper=1)
            .groupby(tested.g)
            .transform(lambda p, m=method: multipletests(p, method=m)[1])
        )
        found = jf.apply(RULES[method](), frame, weights="w", by="g")
        np.testing.assert_allclose(np.delete(found.adjusted, 1), expected, rtol=1e-12)


def test_a_weight_multiplies_an_evalue():
    evalues, weights = np.array([0, 0.5, 0.9, *[1e4] * 7]), np.array([31, 31, 31, *[1] * 7])
    expected = stats.false_discovery_control(1 / np.maximum(evalues * weights / 10, 1))
    for tests in (evalues, pd.DataFrame({"e": evalues})):
        found = jf.apply(jf.EBH(0.5), evalues=tests, weights=weights)
        np.testing.assert_allclose(found.adjusted, expected)
        assert found.rejected.tolist() == (expected <= 0.5).tolist() and found.pvalues.max() == 1


class OnEvalues(jf.SingleStepRule):
    """On p-values it never rejects, so a rejection shows that `for_evalues` was used."""

    def level(self, k, n):
        return 0.0

    def for_evalues(self):
        return jf.BH(0.05)


def test_evalues_are_rejected_by_the_e_bh_rule():
    evalues = np.array([np.inf, 0, 50, 100 / 3, 0.5])  # the k-th largest must reach n / (q k) = 100 / k
    expected = [True, False, True, True, False]
    frame = pd.DataFrame({"p": 0.5, "E-value": evalues})
    for found in (
        jf.apply(OnEvalues(), evalues=evalues),
        jf.apply(OnEvalues(), frame),
        jf.apply(jf.BH(), evalues=frame),
        jax.jit(lambda e: jf.apply(OnEvalues(), evalues=e))(evalues),
    ):
        assert found.rejected.tolist() == expected
    assert jf.apply(jf.BH(), frame).column == "p"
    blast = pd.DataFrame({"qseqid": ["a"], "evalue": [1e-30], "bitscore": [120]})
    for tests in ({"pvalues": blast}, {"evalues": blast}, {"pvalues": blast[["qseqid", "evalue"]]}):
        with pytest.raises(jf.InputError, match="BLAST"):
            jf.apply(OnEvalues(), **tests)


@pytest.mark.parametrize(
    "rule", [jf.BH(), jf.Storey(), jf.LORD(), jf.AIC(), jf.LocalFDR(null="empirical")], ids=repr
)
def test_no_tests_give_the_usual_columns(rule):
    usual = {"BH": ["adjusted"], "Storey": ["adjusted"], "LORD": ["level"], "AIC": []}
    own = usual.get(type(rule).__name__, ["adjusted"])
    last = ["local_fdr"] * isinstance(rule, jf.LocalFDR)
    for z in ([], [np.nan] * 3):
        frame = jf.apply(rule, z=z).to_frame()
        assert list(frame) == ["z", "pvalue", "rejected", *own, "estimate", *last]
        assert len(frame) == len(z) and frame.isna().all(axis=None)
    assert jf.pi0([]) == 1 and jf.qvalues([]).shape == (0,)
    assert jf.apply(jf.BH(), np.empty((0, 3)), axis=1).adjusted.shape == (0, 3)


def test_values_at_the_ends_of_each_scale():
    assert jf.apply(jf.BH(), [1 + 2e-16, 1 + 1e-7, -2e-16]).pvalues.tolist() == [1, 1, 0]
    found = jf.apply(jf.BH(), neg_log10=[400, np.inf, 310, 0, -0.0])
    np.testing.assert_allclose(found.pvalues, [0, 0, 1e-310, 1, 1], rtol=1e-9)
    assert found.rejected.tolist() == [True, True, True, False, False]
    for rule in (jf.BH(), jf.LORD(), jf.PenalizedFDR()):
        assert jf.apply(rule, z=[np.inf, -np.inf, 0.3]).rejected.tolist() == [True, True, False]
    assert jf.apply(jf.BH(sides=1), z=[np.inf, -np.inf]).adjusted.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rule", "options", "cause"),
    [
        (jf.BH(), {"n": 2}, "3 tests already"),
        (jf.Storey(), {"n": 9}, "needs every p-value"),
        (jf.LORD(), {"n": 9}, "needs every p-value"),
        (jf.PenalizedFDR(), {"n": 9}, "needs every p-value"),
        (jf.BH(), {"n": 9, "weights": [1, 1, 1]}, "cannot go with n"),
        (jf.Holm(), {"weights": [1, 2, 3]}, "break the guarantee"),
        (jf.Hochberg(), {"weights": [1, 2, 3]}, "break the guarantee"),
        (jf.Hochberg(), {"pvalues": [0.09, 1e-9], "weights": [19, 1]}, "break the guarantee"),
        (jf.Uncorrected(), {"weights": [1, 2, 3]}, "break the guarantee"),
        (jf.BH(), {"weights": [1, -2, 3]}, "Row 2 .* weight -2"),
        (jf.BH(), {"weights": [0, 0, 0]}, "positive weight"),
        (jf.BH(), {"weights": ["1", "1,250", "3"]}, "thousands"),
        (jf.BH(), {"by": ["a", np.nan, "b"]}, "Row 2 .* no group"),
        (jf.LOND(finish=[1, 3, 3]), {"by": ["a", "b", "b"]}, "cannot go with by"),
        (jf.ELOND(lag=[0, 1, 0]), {"by": ["a", "b", "b"]}, "cannot go with by"),
        (jf.BH(), {"by": ["a", "b"]}, "shape"),
        (jf.BH(), {"by": "tissue"}, "needs a table"),
        (jf.BH(), {"axis": 1}, "axis cannot be 1"),
        (jf.BH(), {"pvalues": np.ones((2, 2))}, "axis=None"),
        (jf.BH(), {"pvalues": [[0.1, 0.2], [7, 1]], "axis": 0}, r"Index \(1, 0\)"),
        (jf.BH(), {"pvalues": None, "evalues": [-1]}, "not an e-value"),
        (jf.BH(), {"pvalues": None, "neg_log10": [-1]}, "-log10 p"),
    ],
)
def test_a_wrong_option_names_the_cause(rule, options, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.apply(rule, **{"pvalues": [0.1, 0.2, 0.3]} | options)
