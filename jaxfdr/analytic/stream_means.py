"""The exact risk of alpha-investing under fixed means, and what changing any one mean would do to it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.numerics.gaussian import testimator
from jaxfdr.numerics.kernels import kernels_allowed, one_kernel
from jaxfdr.numerics.runtime import tuned_jit


def _test_terms(grid: WealthGrid) -> Callable[[Array], tuple[Array, Array]]:
    """Maps a mean to the power and risk at each node. Most means are 0, which is worked out once."""
    null = testimator(jnp.zeros(()), grid.cutoff, grid.sides)
    return lambda mean: lax.cond(mean == 0, lambda: null, lambda: testimator(mean, grid.cutoff, grid.sides))


def _risk_and_stakes(grid: WealthGrid, means: Array) -> tuple[Array, Array]:
    """The risk, and what a rejection at each test and node adds to the risk of the later tests.

    Differentiable in the grid and in the non-zero means.
    """
    terms = _test_terms(grid)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step_back(values: Array, mean: Array) -> tuple[Array, Array]:
        power, risk = terms(mean)
        after_miss, stake = grid.branches(values)
        return risk + after_miss + power * stake, stake

    values, stakes = lax.scan(step_back, jnp.zeros_like(grid.cutoff), means, reverse=True)
    return grid.start(values)[0], stakes


@jax.jit
@one_kernel
def stream_risk(grid: WealthGrid, means: Array) -> Array:
    """The risk alone."""
    return _risk_and_stakes(grid, means)[0]


@one_kernel
def _risk_and_slopes(grid: WealthGrid, means: Array) -> tuple[Array, Array]:
    """The risk, and each node's share of its slope in each mean."""
    total, stakes = _risk_and_stakes(grid, means)
    terms = functools.partial(testimator, threshold=grid.cutoff, sides=grid.sides)
    null = terms(jnp.zeros(()))[0], jnp.zeros_like(grid.cutoff)

    def power_and_slope(mean: Array, stake: Array) -> tuple[Array, Array]:
        (power, _), (power_slope, risk_slope) = jax.jvp(terms, (mean,), (jnp.ones_like(mean),))
        return power, risk_slope + power_slope * stake

    def step(masses: Array, test: tuple[Array, Array]) -> tuple[Array, Array]:
        power, slope = lax.cond(test[0] == 0, lambda *_: null, power_and_slope, *test)
        return grid.next_masses(masses, power), masses * slope

    return total, lax.scan(step, grid.first_masses(), (means, stakes))[1]


def risk_on_fixed_grid(grid: WealthGrid, means: Array) -> Array:
    """`stream_risk` with its slope in the non-zero means alone, which takes just one pass each way."""
    fixed = lax.stop_gradient(means)
    with kernels_allowed(True):  # no derivative passes through this one
        total, slopes = _risk_and_slopes(grid, fixed)
    return total + slopes.sum(1) @ (means - fixed)


@one_kernel
def _both_passes(grid: WealthGrid, means: Array) -> tuple[Array, Array, Array]:
    """For each test: the risk less its own terms, the law of the wealth before it, and the stakes."""
    terms = _test_terms(grid)
    total, stakes = _risk_and_stakes(grid, means)

    def step(masses: Array, test: tuple[Array, Array]) -> tuple[Array, Any]:
        mean, stake = test
        power, risk = terms(mean)
        return grid.next_masses(masses, power), (masses, jnp.sum(masses * (risk + power * stake)))

    _, (masses, present) = lax.scan(step, grid.first_masses(), (means, stakes))
    return total - present, masses, stakes


@tuned_jit
def risks_after_change(grid: WealthGrid, means: Array, heights: Array) -> Array:
    """The risk if one mean alone took one of `heights`, for every test and height: shaped (n, heights)."""
    rest, masses, stakes = _both_passes(grid, means)
    powers, risks = one_kernel(functools.partial(testimator, sides=grid.sides))(heights, grid.cutoff[:, None])
    # One mean changes neither the law of the wealth before its test nor the stakes after it, so the
    # risk is linear in that test's own power and risk.
    return rest[:, None] + masses @ risks + (masses * stakes) @ powers


@tuned_jit
@one_kernel
def sweep(grid: WealthGrid, means: Array, heights: Array, prices: Array) -> Array:
    """Sets each mean in turn to the height that adds the most risk, less its price."""
    _, stakes = _risk_and_stakes(grid, means)
    powers, risks = testimator(heights, grid.cutoff[:, None], grid.sides)

    def step(masses: Array, stake: Array) -> tuple[Array, Array]:
        best = jnp.argmax(masses @ risks + (masses * stake) @ powers - prices)
        return grid.next_masses(masses, powers[:, best]), heights[best]

    return lax.scan(step, grid.first_masses(), stakes)[1]
