import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import jaxfdr as jf
from jaxfdr.montecarlo import plan
from tests.helpers import UNIVERSAL, assert_mean_near, assert_near


def data(rows=80, columns=30, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + rng.normal(size=columns) * 3
    return x, 2 + x[:, [1, 4, 9]] @ [1.0, -1.5, 0.8] + rng.normal(size=rows)


@pytest.mark.parametrize("procedure", [UNIVERSAL, jf.SAFFRON(0.3)], ids=repr)
@pytest.mark.parametrize("intercept", [True, False])
def test_each_step_is_a_least_squares_refit(procedure, intercept):
    x, y = data()
    x[:, 20] = x[:, 1] + 1e-5 * x[:, 20]  # nearly collinear
    found, kept = jf.select(x, y, procedure, intercept=intercept), []

    def refit(columns):
        return sm.OLS(y, np.column_stack([np.ones(80)] * intercept + [x[:, k] for k in columns])).fit()

    for step in found.path.itertuples():
        assert step.pvalue == pytest.approx(refit([*kept, step.feature]).pvalues[-1], rel=1e-6)
        kept += [step.feature] * step.accepted
    assert kept == found.features and len(kept) >= 3
    np.testing.assert_allclose(found.coefficients, refit(kept).params[intercept:], rtol=1e-6)
    np.testing.assert_allclose([found.fitted, found.predict(x)], [refit(kept).fittedvalues] * 2, atol=1e-7)
    np.testing.assert_allclose(found.path.level, jf.apply(procedure, found.path.pvalue).levels)


def test_every_source_gives_the_same_selection():
    x, y = data(columns=600)
    buffer = np.empty(80)

    def reusing(_=None):
        for column in x.T:
            buffer[:] = column
            yield buffer

    paths = [jf.select(source, y, UNIVERSAL).path for source in (x, pd.DataFrame(x), reusing(), reusing)]
    for path in paths[1:]:
        pd.testing.assert_frame_equal(path, paths[0])


def test_a_planted_interaction_is_found():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 12)), columns=list("abcdefghijkl"))
    truth = frame.b + frame.e + 0.8 * frame.b * frame.e
    found = jf.select(jf.interactions(frame), truth + rng.normal(size=500))
    assert found.features == ["b", "e", ("b", "e")]
    assert np.abs(found.predict(frame) - truth).mean() < 0.15


def test_awkward_columns():
    x, y = data()
    extra = np.column_stack([np.full(80, 0.1), np.zeros(80), x[:, 1], 3 * x[:, 1] - x[:, 4] + 7])
    clean, padded = jf.select(x, y, UNIVERSAL), jf.select(np.insert(x, [10], extra, axis=1), y, UNIVERSAL)
    assert padded.path.pvalue[10:14].isna().all()
    np.testing.assert_allclose(padded.path.dropna().wealth, clean.path.wealth)
    assert jf.select(x + 1e8, y, UNIVERSAL).features == clean.features
    x[3, 7] = np.nan
    with pytest.raises(jf.InputError, match="Column 7 holds nan at index 3"):
        jf.select(x, y)
    with pytest.raises(jf.InputError, match="y has 79 rows"):
        jf.select(x, y[1:])
    with pytest.raises(jf.InputError, match="Column 'b'"):
        jf.select(pd.DataFrame({"a": y, "b": "text"}), y)


def test_more_candidates_than_rows():
    x, y = data(rows=12, columns=200)
    greedy = jf.select(x, y, jf.AlphaInvesting(jf.Geometric(0.5), w0=1000))
    assert len(greedy.features) == 10 and greedy.path.pvalue[10:].isna().all()
    assert jf.select(x, 2 * x[:, 0] + 1, UNIVERSAL).features == [0]


def test_the_subsampled_correction_is_close_to_the_exact_test():
    x, y = data(rows=20_000)
    x[:, 25] = x[:, 1]
    exact, quick = jf.select(x, y), jf.select(x, y, subsample=400)
    assert quick.features == exact.features
    assert 0 < np.nanmax(np.abs(quick.path.pvalue - exact.path.pvalue)) < 0.06
    assert np.isnan(quick.path.pvalue[25])


def test_memory_does_not_grow_with_the_stream():
    def peak(count):
        rng = np.random.default_rng(0)
        tracemalloc.start()
        jf.select((rng.normal(size=50) for _ in range(count)), np.arange(50.0), keep_path=False)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(30_000) < 2 * peak(1000)


def test_in_a_scikit_learn_pipeline():
    x, y = data(rows=300)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), jf.StreamingRegressor()), {"streamingregressor__degree": [1, 2]}
    )
    assert search.fit(x, y).best_score_ > 0.7
    assert make_pipeline(jf.StreamingRegressor(), StandardScaler()).fit_transform(x, y).shape[0] == 300


def test_scikit_learns_own_checks_pass():
    check_estimator(jf.StreamingRegressor(), on_skip=None)
    check_dataframe_column_names_consistency("StreamingRegressor", jf.StreamingRegressor())


def test_y_may_be_a_column():
    x, y = data()
    fitted = jf.StreamingRegressor().fit(x, y)
    assert fitted.score(x, y[:, None]) == pytest.approx(r2_score(y, fitted.selector_.fitted))
    np.testing.assert_array_equal(jf.select(x, y[:, None]).fitted, fitted.selector_.fitted)


def test_a_pipeline_names_the_chosen_features():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    y = frame.b + frame.c + frame.b * frame.c
    for steps in ([], [StandardScaler()]):
        pipeline = make_pipeline(*steps, jf.StreamingRegressor(degree=2)).fit(frame, y)
        assert pipeline.get_feature_names_out().tolist() == ["b", "c", "b × c"]


WITHOUT_SCIKIT_LEARN = """
import sys
sys.modules["sklearn"] = None
from jaxfdr import *
import jaxfdr.cli.commands
print(select([[1], [2], [4]], [1, 2, 4]).features)
jaxfdr.StreamingRegressor
"""


def test_only_the_estimator_needs_scikit_learn():
    run = subprocess.run([sys.executable, "-c", WITHOUT_SCIKIT_LEARN], capture_output=True, text=True)
    assert run.stdout == "[0]\n" and "pip install scikit-learn" in run.stderr


def test_rows_with_other_labels_are_refused():
    x, y = data()
    frame, y = pd.DataFrame(x), pd.Series(y)
    for candidates in (frame[::-1], jf.interactions(frame[::-1]), frame[::-1].items()):
        with pytest.raises(jf.InputError, match="different indexes"):
            jf.select(candidates, y)
    with pytest.raises(jf.InputError, match="different indexes"):
        jf.Selector(y).offer(frame[1][::-1])
    with pytest.raises(jf.InputError, match="different indexes"):
        jf.select(frame, y).predict(dict(frame) | {4: frame[4][::-1]})


def test_predict_finds_the_right_columns_or_refuses():
    x, y = data()
    found = jf.select(pd.DataFrame(x, columns=range(29, -1, -1)), y)
    np.testing.assert_allclose(found.predict(x), found.fitted)
    with pytest.raises(jf.InputError, match="31 columns"):
        found.predict(np.column_stack([y, x]))
    with pytest.raises(jf.InputError, match="one column"):
        found.transform(dict.fromkeys(range(30), x))
    with pytest.raises(jf.InputError, match="same name"):
        jf.select((("x", column) for column in x.T), y).predict({"x": x[:, 1]})
    with pytest.raises(jf.InputError, match="real numbers"):
        jf.select(x * 1j, y)


@pytest.mark.accuracy
def test_an_orthonormal_design_has_the_exact_risk():
    means = jf.TwoPoint(30, 0.2, 3.0)
    simulated = jf.simulate(jf.Regression(means, 40, "orthonormal", known_sigma=True), UNIVERSAL, 40_000)
    for row, exact in zip(simulated.rows, jf.exact(means, UNIVERSAL).rows, strict=True):
        assert_near(row, exact.estimate)


def test_a_correlated_design_matches_the_selector_in_a_loop():
    rng, beta, outcomes = np.random.default_rng(0), np.array([0, 8, 0, 0, -6, 0.0]), []
    covariance = 0.6 ** abs(np.arange(6)[:, None] - np.arange(6))
    for _ in range(2500):
        x = rng.multivariate_normal(np.zeros(6), covariance, 12) / 12**0.5
        found = jf.select(x, x @ beta + 2 * rng.normal(size=12), UNIVERSAL, intercept=False)
        false_share = np.sum(beta[found.features] == 0) / max(len(found.features), 1)
        outcomes.append((((found.fitted - x @ beta) ** 2).sum(), false_share, len(found.features)))
    result = jf.simulate(jf.Regression(jf.Means(beta), 12, jf.AR1(0.6), sigma=2), UNIVERSAL, 30_000)
    for metric, samples in zip(("risk", "fdr", "rejections"), np.array(outcomes).T, strict=True):
        assert_mean_near(result.get(metric), samples)


def test_the_gpu_form_of_a_regression_gives_the_same_figures(monkeypatch):
    model, layout = jf.Regression(jf.Spikes(10, 2, 5), 15), plan.interactive_layout
    usual = jf.simulate(model, UNIVERSAL, 200)
    monkeypatch.setattr(
        plan, "interactive_layout", lambda *size: layout(*size)._replace(lanes=64, on_accelerator=True)
    )
    pd.testing.assert_frame_equal(jf.simulate(model, UNIVERSAL, 200).to_frame(), usual.to_frame(), rtol=1e-5)
