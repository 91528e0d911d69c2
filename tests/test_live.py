"""A live stream outlives its process, and its release."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import jaxfdr as jf
from jaxfdr.core.text import parse

HERE = Path(__file__).parent
# Each stored stream has seen the first two.
PVALUES = [1e-5, 0.3, 0.001, 0.6, 0.2]


def assert_goes_on(stream):
    batch = jf.apply(stream.procedure, PVALUES)
    assert (stream.tests, stream.rejections) == (2, batch.rejected[:2].sum())
    for index in range(2, 5):
        assert stream.level == pytest.approx(batch.levels[index], rel=1e-9)
        assert stream.test(PVALUES[index]) == batch.rejected[index]


@pytest.mark.parametrize("index", range(8))
def test_a_pickle_from_the_first_release_goes_on_and_can_be_saved(tmp_path, index):
    stream = pickle.loads((HERE / "live_streams_0.2.0.pickle").read_bytes())[index]
    stream.save(tmp_path / "stream.json")
    loaded = jf.LiveStream.load(tmp_path / "stream.json")
    assert (loaded.level, loaded.wealth) == pytest.approx((stream.level, stream.wealth), rel=1e-12)
    assert_goes_on(stream)
    assert_goes_on(loaded)
    assert vars(stream.procedure).keys() == vars(loaded.procedure).keys()


def test_format_1_goes_on():
    assert_goes_on(jf.LiveStream.load(HERE / "live_stream_format_1.json"))


class Halving(jf.Stream):
    alpha: float

    def init(self):
        return {"tests": np.int64(0)}

    def level(self, state):
        return self.alpha / 2.0 ** (state["tests"] + 1)

    def update(self, state, level, pvalue):
        return {"tests": state["tests"] + 1}


def test_a_users_stream_is_given_again(tmp_path):
    stream, path = jf.LiveStream(Halving(0.1)), tmp_path / "stream.json"
    stream.test(PVALUES[0]), stream.test(PVALUES[1])
    stream.save(path)
    assert_goes_on(jf.LiveStream.load(path, Halving(0.1)))
    with pytest.raises(jf.InputError, match="Unknown name 'Halving'"):
        jf.LiveStream.load(path)
    with pytest.raises(jf.InputError, match="saved with Halving"):
        jf.LiveStream.load(path, Halving(0.2))


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 3}, "newer jaxfdr"), ({"state": [1.0]}, "damaged")]
)
def test_an_unusable_file_names_the_cause(tmp_path, change, cause):
    record = json.loads((HERE / "live_stream_format_1.json").read_text())
    (path := tmp_path / "stream.json").write_text(json.dumps(record | change))
    with pytest.raises(jf.InputError, match=cause):
        jf.LiveStream.load(path)


def test_a_failed_save_leaves_the_last_one(tmp_path, monkeypatch):
    stream, path = jf.LiveStream(jf.LOND()), tmp_path / "stream.json"
    stream.save(path)
    stream.test(0.5)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        stream.save(path)
    assert jf.LiveStream.load(path).tests == 0 and list(tmp_path.iterdir()) == [path]


def reopened(stream, path, by_pickle):
    if by_pickle:
        return pickle.loads(pickle.dumps(stream))
    stream.save(path)
    return jf.LiveStream.load(path)


@pytest.mark.parametrize(
    "text",
    ["SAFFRON(0.2, {})", "LORD(0.2, lag=3, gamma=[0.01] * 100, {})", "AlphaInvesting2008(0.3, 0.1, {})"],
)
def test_tests_finish_in_any_order_across_saves(tmp_path, text):
    rng, n = np.random.default_rng(2), 150
    pvalues = rng.random(n) ** rng.choice([1, 12], n)
    finish = np.arange(1, n + 1) + rng.integers(0, 9, n) + 100 * (np.arange(n) == 4)
    expected = jf.apply(parse(text.format(f"finish={finish.tolist()}")), pvalues)
    stream = jf.LiveStream(parse(text.format("")))
    for test in range(n):
        assert stream.start(f"test {test}") == pytest.approx(expected.levels[test], rel=1e-9)
        if test % 20 == 7:
            stream = reopened(stream, tmp_path / "stream.json", by_pickle=test > 80)
        for done in rng.permutation(np.flatnonzero(finish == test + 1)):
            assert stream.finish(f"test {done}", pvalues[done]) == expected.rejected[done]
    assert list(stream.pending) == [f"test {k}" for k in np.flatnonzero(finish > n)]
    assert stream.rejections == expected.rejected[finish <= n].sum() > 5


def test_an_abandoned_test_stays_paid_for_and_a_refused_call_changes_nothing():
    stream, costly = jf.LiveStream(jf.SAFFRON(0.2)), jf.LiveStream(jf.SAFFRON(0.2))
    level = stream.start(7)
    for call, cause in [
        (lambda: stream.start(7), "already started"),
        (lambda: stream.start(None), "a string or an int"),
        (lambda: stream.finish("7", 0.1), "No test '7' is pending"),
        (lambda: stream.finish(7, 1.5), "p-value of test 1"),
        (lambda: stream.test_batch([0.1]), "such as BatchBH"),
    ]:
        with pytest.raises(jf.InputError, match=cause):
            call()
    assert stream.pending == {7: level} and stream.tests == 1
    assert not stream.finish(7, None) and not costly.test(0.9) and not stream.pending
    assert (stream.level, stream.wealth) == pytest.approx((costly.level, costly.wealth), rel=1e-8)


def test_a_users_stream_takes_one_test_at_a_time():
    stream = jf.LiveStream(Halving(0.1))
    assert stream.start("a") == 0.05
    with pytest.raises(jf.InputError, match="finish 'a'"):
        stream.start("b")
    assert stream.finish("a", 0.05) and stream.start("b") == 0.025


def test_batches_and_a_function_for_gamma_are_saved(tmp_path):
    rule, path = jf.BatchBH(0.2, 2, gamma=lambda j: 0.5**j), tmp_path / "stream.json"
    stream = jf.LiveStream(rule)
    assert stream.test_batch(PVALUES[:2]).tolist() == [True, False]
    stream.save(path)
    assert jf.LiveStream.load(path, rule).level == pytest.approx(jf.apply(rule, PVALUES).levels[2])
    with pytest.raises(jf.InputError, match="only a digest"):
        jf.LiveStream.load(path)
    with pytest.raises(jf.InputError, match="use test_batch"):
        stream.test(0.1)
    with pytest.raises(jf.InputError, match="at most 2 tests"):
        stream.test_batch(PVALUES)
