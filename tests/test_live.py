"""A live stream outlives its process, and its release."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import jaxfdr as jf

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
