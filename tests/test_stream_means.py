import jax
import numpy as np

from jaxfdr.analytic.stream_means import risk_on_fixed_grid, risks_after_change, stream_risk
from jaxfdr.analytic.wealth_grid import make_grid, node_placement, wealth_range
from jaxfdr.numerics.kernels import kernels_allowed
from tests.helpers import UNIVERSAL

MEANS = np.array([0, 2.5, 0, -1, 3.5, 0.3])


def grid_for(procedure, n, size=256):
    return make_grid(procedure, node_placement(procedure, wealth_range(procedure, n))(size))


def test_gradient_and_single_changes_match_direct_evaluation(x64):
    grid = grid_for(UNIVERSAL, 6)
    step = 1e-5 * np.eye(6)
    differences = [(stream_risk(grid, MEANS + h) - stream_risk(grid, MEANS - h)) / 2e-5 for h in step]
    for risk in (stream_risk, risk_on_fixed_grid):
        with kernels_allowed(False):
            np.testing.assert_allclose(jax.jit(jax.grad(risk, 1))(grid, MEANS), differences, atol=1e-7)
    heights = np.array([0.0, 2.0])
    direct = [[stream_risk(grid, np.where(np.arange(6) == at, h, MEANS)) for h in heights] for at in range(6)]
    np.testing.assert_allclose(risks_after_change(grid, MEANS, heights), direct, rtol=1e-10)


def test_the_search_lowers_for_cuda(x64):
    traced = jax.jit(jax.grad(risk_on_fixed_grid, 1)).trace(grid_for(UNIVERSAL, 6), MEANS)
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_grid_of_a_new_size_compiles_nothing_and_agrees_with_a_traced_one(x64, compilations):
    grid_for(UNIVERSAL, 6, 32)
    compilations.clear()
    grid = grid_for(UNIVERSAL, 6, 2048)
    assert not compilations
    traced = jax.jit(make_grid)(UNIVERSAL, np.log(grid.wealth))
    np.testing.assert_allclose(traced.cutoff, grid.cutoff, rtol=1e-12)
    np.testing.assert_allclose(traced.branches(grid.cutoff), grid.branches(grid.cutoff), atol=1e-9)
