"""What makes CPU code fast must change no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

import jaxfdr as jf
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.moments import LaneMoments
from jaxfdr.numerics.fusion import computed_once, computed_together
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.numerics.runtime import tuned_jit


@pytest.mark.parametrize("n", [0, 1, 3])
def test_a_kernel_may_ignore_an_argument_or_be_given_a_constant(n):
    @one_kernel
    def scaled(start, factors, idle):
        return jax.lax.scan(lambda now, factor: (now * factor, None), start, factors)[0] + 0 * idle[:0].sum()

    found = jax.jit(lambda factors: scaled(np.arange(4.0), factors, factors + 1))(np.full(n, 2.0))
    np.testing.assert_array_equal(found, np.arange(4.0) * 2**n)


def plain_code(table, row):
    places = (50 * row).astype(int) % len(table)
    sums = table @ row, jnp.einsum("ij,ij->i", table, table), table.cumsum(1), table.sum()
    return *sums, table[places], table.argmax(1), special.ndtri(special.ndtr(row))


@pytest.mark.parametrize(
    ("function", "is_one"),
    [
        (plain_code, True),
        (lambda table, row: [jnp.sort(row)], False),
        (lambda table, row: [table @ table.T], False),
        (lambda table, row: [jax.lax.map(lambda each: each.at[each.argsort()].add(row), table)], False),
    ],
)
def test_only_plain_code_becomes_one_kernel(x64, function, is_one):
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(60, 70)), rng.normal(size=70)
    assert ("xla_cpu_small_call" in jax.jit(one_kernel(function)).lower(*arguments).as_text()) == is_one
    found, expected = tuned_jit(one_kernel(function))(*arguments), jax.jit(function)(*arguments)
    for each, truth in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, truth, rtol=1e-10, atol=1e-10)


def test_stored_values_keep_every_bit_and_their_slope():
    values = np.array([-0.0, np.nan, np.inf, 1.5], np.float32)
    for each in (*jax.jit(computed_together)(values, values), jax.jit(computed_once)(values)):
        assert np.asarray(each).tobytes() == values.tobytes()
    assert jax.grad(lambda x: computed_once(x * x) * x)(2.0) == 12


@pytest.mark.parametrize("lanes", [1, 8, 256])
def test_moments_by_lane_are_those_of_numpy(x64, lanes):
    size = 2 * lanes + 1
    values = np.random.default_rng(lanes).normal([[1e9], [0], [0.1]], [[1], [1], [0]], (3, 3 * lanes))
    values[:, size:] = np.nan

    @jax.jit
    def total():
        moments = LaneMoments.empty(3, lanes)
        for block in np.arange(3 * lanes).reshape(3, lanes):
            moments = moments.including(values[:, block], block < size)
        return moments.total()

    found, counted = total(), values[:, :size]
    assert found.size == size and found.products[2, 2] == 0
    np.testing.assert_allclose(found.sums, counted.sum(1), rtol=1e-12)
    np.testing.assert_allclose(found.products / (size - 1), np.cov(counted), atol=1e-6)


def test_ordering_replicates_by_their_factor_changes_no_figure(monkeypatch):
    model = jf.Means(np.linspace(0, 3, 300), noise=jf.Equicorrelated(0.5))
    ordered = jf.simulate(model, jf.BH(0.1), 20_001)
    monkeypatch.setattr(Layout, "ordered_by_factor", lambda layout: layout)
    in_turn = jf.simulate(model, jf.BH(0.1), 20_001)
    np.testing.assert_allclose(*([row[3:7] for row in each.rows] for each in (ordered, in_turn)), rtol=1e-9)
