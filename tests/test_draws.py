import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxfdr.numerics import draws as module
from jaxfdr.numerics import elementary, gaussian
from jaxfdr.numerics.draws import Draws, key_for, threefry

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.accuracy]


def tile(seed=0, first=0, lanes=2048, start=0, rows=512):
    replicates = jnp.asarray(np.arange(first, first + lanes).astype(np.uint32))
    return Draws(jnp.asarray(key_for(seed, first)), replicates, jnp.int64(start), rows)


def test_cipher_is_the_one_in_jax_and_survives_packing():
    here = tile(lanes=4096, rows=16)
    counters = jnp.concatenate([here.replicates, jnp.full(4096, 7, jnp.uint32)])
    expected = np.split(np.asarray(threefry_2x32(here.key, counters)), 2)
    np.testing.assert_array_equal(threefry(tuple(here.key), *jnp.split(counters, 2)), expected)
    np.testing.assert_array_equal(jax.jit(lambda d: d._bits(0, jnp.array([7])))(here), expected)


def test_draws_follow_their_laws():
    normal, uniform, signed = (
        np.asarray(jax.jit(f)(tile())) for f in (Draws.normal, Draws.uniform, Draws.signed_uniform)
    )
    for values, law in ((normal, stats.norm), (uniform, stats.uniform), (signed, stats.uniform(-1, 2))):
        assert stats.kstest(values.ravel(), law.cdf).pvalue > 1e-4
    first, second = normal.reshape(-1, 2, 8, 2048).swapaxes(0, 1).reshape(2, -1)
    for power in (1, 2):  # the two normals of a pair share their radius
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 4 / np.sqrt(len(first))


def test_normals_reach_far_into_the_tail(monkeypatch):
    zeros = jnp.zeros((8, 1), jnp.uint32)
    monkeypatch.setattr(module, "threefry", lambda *_: (zeros, zeros))
    assert np.abs(tile(lanes=1, rows=16).normal()).max() == pytest.approx(np.sqrt(98 * np.log(2)), rel=1e-6)


def test_a_draw_depends_on_its_address_alone():
    whole, piece = tile(lanes=64, rows=64), tile(first=24, lanes=8, start=32, rows=16)
    np.testing.assert_allclose(whole.normal()[32:48, 24:32], piece.normal(), rtol=1e-6)


def test_seeds_chunks_and_channels_share_no_draws():
    tiles = [
        tile(rows=16, **where)
        for where in ({}, {"seed": 1}, {"seed": 2**64}, {"first": 2048}, {"first": 2**32})
    ]
    values = [each.uniform() for each in tiles] + [tiles[0].uniform(1), tiles[0].part(1).uniform()]
    assert len(np.unique(values)) == np.size(values)


@pytest.mark.parametrize("sides", [1, 2])
def test_fast_tails_keep_their_relative_accuracy(sides):
    levels = np.concatenate([np.geomspace(1e-305, 0.4, 2000), np.linspace(0.4, 0.999999, 200)])
    exact = -special.ndtri(levels / sides)
    np.testing.assert_allclose(gaussian.fast_cutoff(jnp.asarray(levels), sides), exact, rtol=1e-6)
    z = exact.astype(np.float32)
    expected = sides * special.ndtr(-z.astype(float))
    # Compiled, as the compiler may reorder the sums whose rounding the p-value depends on.
    np.testing.assert_allclose(jax.jit(gaussian.fast_pvalue, static_argnums=1)(z, sides), expected, rtol=1e-6)


def test_elementary_functions_keep_float64_accuracy():
    exponents = np.append(-np.geomspace(1e-9, 1020, 5000), [0, -1100, -np.inf])
    np.testing.assert_allclose(jax.jit(elementary.exp2)(exponents), np.exp2(exponents), rtol=1e-14)
    numbers = np.append(np.geomspace(1e-307, 1e15, 5000), 1 + np.linspace(-1e-9, 1e-9, 11))
    np.testing.assert_allclose(jax.jit(elementary.log)(numbers), np.log(numbers), rtol=1e-14)
