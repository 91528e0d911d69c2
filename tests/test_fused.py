"""A GPU's dense path, which bins the scores and tallies streams step by step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfdr as jf
from jaxfdr import planner
from jaxfdr.cli.check import _Case, _comparisons
from jaxfdr.montecarlo import dense, layout
from jaxfdr.montecarlo.binned import STEP_DOWN, STEP_UP, binned_threshold
from jaxfdr.montecarlo.ranks import RankTable, placed
from jaxfdr.numerics.draws import Draws, key_for
from jaxfdr.numerics.unpaired import UnpairedDraws
from scripts import hlo_traffic
from tests.helpers import UNIVERSAL, Card

pytestmark = pytest.mark.accuracy


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def falling_cutoffs(rng, size):
    """With runs of equal cutoffs, neighbouring floats, both signs and, at times, infinities."""
    values = rng.choice([rng.uniform(-8, 38, size), rng.uniform(-1.5, 1.5, size), 3 + 2e-7 * np.arange(size)])
    values = np.append(values, [np.inf, -np.inf, 0, 1, -1] * rng.integers(2))
    values = np.sort(rng.choice(values, size))[::-1]
    return (np.round(values * 2**23) / 2**23).astype(np.float32)


def beside(rng, values):
    """Each value, or the float on either side of it. A device may read a subnormal number as 0."""
    moved = np.nextafter(values, rng.choice(np.float32([-np.inf, np.inf]), values.shape))
    return np.where((rng.random(values.shape) < 0.6) | (values == 0), values, moved)


def test_the_rank_table_agrees_with_a_search(x64):
    rng = np.random.default_rng(0)
    look_up = jax.jit(lambda cutoffs, scores: RankTable.of(cutoffs, jnp.arange(201)).label_of(scores))
    for _ in range(8):
        cutoffs = falling_cutoffs(rng, 200)
        extremes = [np.nan, np.inf, -np.inf, 1e9, -1e9, 63, 64, -64, 0, -0.0, 1e-20, -1e-20]
        scores = np.float32([*beside(rng, cutoffs.repeat(5)), *rng.normal(0, 4, 500), *extremes])
        np.testing.assert_array_equal(look_up(cutoffs, scores), np.searchsorted(-cutoffs, -scores))


def test_placing_moves_only_cutoffs_that_rise_or_lie_between_steps():
    cutoffs = np.float32([np.inf, 37.3, 3, 3.0000002, 1.0000001, 0.1, -2.7, -np.inf])
    expected = np.float32([np.inf, 37.3, 3, 3, 1.0000001, 838861 / 2**23, -2.7, -np.inf])
    np.testing.assert_array_equal(placed(cutoffs), expected)


@pytest.mark.parametrize(("size", "lanes"), [(16, 64), (64, 64), slow(1008, 4), slow(140_000, 16)])
def test_bins_stop_where_sorting_does(x64, size, lanes):
    rng = np.random.default_rng(size)
    both = jax.jit(lambda *given: [binned_threshold(*given, each) for each in (STEP_UP, STEP_DOWN)])
    for _ in range(6):
        cutoffs = falling_cutoffs(rng, size)
        # Each score lies at about its own rank's cutoff, so ranks pass and fail by turns.
        ranks = np.arange(size)[:, None] + rng.integers(-3, 3, (size, lanes)) + rng.integers(-4, 4, lanes)
        scores = beside(rng, cutoffs[ranks.clip(0, size - 1)])
        scores[np.arange(size)[:, None] >= rng.integers(0, 2 * size, lanes)] = np.nan
        scores[:, 0], scores[:, 1], scores[:, 2] = cutoffs[0], np.nan, cutoffs[-1]  # a full bin, and none
        passes = -np.sort(-scores, 0) >= cutoffs[:, None]
        stops = (passes * np.arange(1, size + 1)[:, None]).max(0), passes.cumprod(0).sum(0)
        for found, stop in zip(both(rng.permuted(scores, axis=0), cutoffs), stops, strict=True):
            np.testing.assert_array_equal(found, np.append(np.float32(np.inf), cutoffs)[stop])


def test_unpaired_draws_are_the_same(x64):
    address = key_for(3, 0), np.arange(5, 37, dtype=np.uint32), np.int64(48), 32
    paired, unpaired = (
        jax.jit(lambda each: each.normal(1))(kind(*address)) for kind in (Draws, UnpairedDraws)
    )
    np.testing.assert_allclose(unpaired, paired, rtol=1e-6)


def test_no_device_turns_a_tiny_effect_into_a_null(x64):
    effects = jnp.array([0, 1e-300, -1e-50, 1e-20, -3.3, 1e18])
    np.testing.assert_array_equal(dense._floored(effects), dense._replaced(effects))


class Stairs(jf.StepUpRule):
    """Its levels start at 0, and stand still for ten ranks at a time."""

    def level(self, k, n):
        return jnp.floor(k / 10) * 3 / n


class Squares(jf.StepDownRule):
    def level(self, k, n):
        return 0.01 + 0.9 * (k / n) ** 2


@pytest.mark.parametrize(
    ("model", "procedures"),
    [
        (jf.Groups([30, 41, 6], [0, 0.5, 3], [1, 1, -1]), [jf.BH(0.1), jf.BH(0.6), Squares(sides=1)]),
        slow(jf.Spikes(7, 2, 3), [jf.Hochberg(sides=1), Squares()]),
        slow(jf.Spikes(333, 40, 3, noise=jf.AR1(0.7)), [Stairs(sides=1), jf.TwoStageBH(0.2), jf.Storey(0.1)]),
        slow(jf.TwoPoint(45, 0.2, 3), [UNIVERSAL, jf.LORD(0.2), jf.LORD(0.1)]),
    ],
)
def test_fusing_changes_no_figure(monkeypatch, model, procedures):
    monkeypatch.setattr(layout, "_FUSES", False)
    plain = jf.simulate(model, procedures, 2100, method="dense")
    monkeypatch.setattr(layout, "_FUSES", True)
    monkeypatch.setattr(layout, "_UNROLLED_STEPS", 2)  # compiles sooner
    monkeypatch.setattr(planner, "current_device", lambda: Card(memory=1 << 25))
    fused = jf.simulate(model, procedures, 2100, method="dense")
    for ours, other in zip(fused.rows, plain.rows, strict=True):
        # A card's kernels may round differently, and so tip a rare decision.
        slack = 0 if jax.default_backend() == "cpu" else 0.1 * other.stderr
        share = 1e-12 if ours.metric == "rejections" else 1e-6
        assert ours.estimate == pytest.approx(other.estimate, rel=share, abs=slack)


@pytest.mark.slow
def test_check_compares_a_card_with_the_cpu(monkeypatch):
    def device():
        return jax.devices("cpu")[0] if jax.config.jax_default_device else Card()

    monkeypatch.setattr(planner, "current_device", device)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    case = _Case("Few tests", jf.Spikes(7, 2, 3), jf.Bonferroni(), "dense", {})
    compared = [each[2:] for each in _comparisons(case) if each[1] == "simulated, on the CPU"]
    assert len(compared) == 5
    assert all(abs(value - reference) <= allowed < 0.01 for value, reference, allowed in compared)


def test_traffic_counts_each_turn_of_a_loop():
    module = hlo_traffic.parse("""
%row (a: f32[8,100], b: f32[8,100], i: s32[]) -> f32[8,100] {
  %a = f32[8,100]{1,0} parameter(0)
  %b = f32[8,100]{1,0} parameter(1)
  %i = s32[] parameter(2)
  %taken = f32[1,100]{1,0} dynamic-slice(%a, %i, %i), dynamic_slice_sizes={1,100}
  ROOT %put = f32[8,100]{1,0} dynamic-update-slice(%b, %taken, %i, %i)
}
%body (x: f32[8,100]) -> f32[8,100] {
  %x = f32[8,100]{1,0} parameter(0)
  ROOT %step = f32[8,100]{1,0} fusion(%x, %x, %x), kind=kLoop, calls=%row
}
%test (y: f64[2]) -> pred[2] {
  %y = f64[2]{0} parameter(0)
  ROOT %on = pred[2]{0} is-finite(%y)
}
ENTRY %main (z: f32[8,100]) -> f32[8,100] {
  %z = f32[8,100]{1,0} parameter(0)
  %known = f32[8,100] while(%z), condition=%test, body=%body, backend_config={"known_trip_count":{"n":"8"}}
  ROOT %watched = f32[8,100]{1,0} while(%known), condition=%test, body=%body
}""")
    counted = hlo_traffic.traffic(module, module["ENTRY"], turns=3)
    assert counted == {"bytes": 11 * (400 + 4 + 400) + 3 * (16 + 2), "launches": 8 + 3 * 2, "waits": 3}
