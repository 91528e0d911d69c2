"""Unbiased gradients of a simulated risk.

`jax.grad` through a threshold misses the jumps. Held at fixed y, though, the loss is smooth in the
means, and the jumps come in through the density of y:

    d risk / d mean_i = E[loss × score_i(noise) - 2 (estimate_i - mean_i)].

Each replicate is run again with its noise negated. That flips the score, and leaves most of the loss
as it was, so most of the variance cancels.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.models.noise import Noise
from jaxfdr.models.priors import pick
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import PROCEDURE_PART, Draws
from jaxfdr.procedures.base import Procedure, Tests
from jaxfdr.procedures.decide import decisions


def whole_batteries(key: Array, first: Array, lanes: int, n: int) -> Draws:
    """One tile that holds all n tests of `lanes` replicates."""
    replicates = (first + jnp.arange(lanes)).astype(jnp.uint32)
    return Draws(key, replicates, jnp.int64(0), 0).covering(n)


def losses_and_slopes(procedure: Procedure, noise: Noise, means: Array, draws: Draws) -> tuple[Array, Array]:
    """For means shaped (n, lanes or 1): each replicate's loss, and its estimate of the risk's gradient."""
    errors = noise.draw(draws, noise.init(draws))[0][: len(means)]

    def estimation_error(mean: Array, error: Array, key: Array) -> Array:
        z = mean + error
        tests = Tests(
            gaussian.fast_pvalue(z, procedure.sides),
            z,
            key=jax.random.wrap_key_data(key, impl="threefry2x32"),
        )
        rejected, estimates = decisions(procedure, tests)
        return (
            jnp.where(rejected, error - procedure.shrinkage(z), -mean)
            if estimates is None
            else estimates - mean
        )

    twice = jnp.tile(jnp.broadcast_to(means, errors.shape), 2)
    mirrored = jnp.hstack([errors, -errors]).astype(float)
    keys = jnp.tile(draws.part(PROCEDURE_PART).lane_keys(), (2, 1))
    both = jax.vmap(estimation_error, in_axes=(1, 1, 0), out_axes=1)(twice, mirrored, keys).reshape(
        len(means), 2, -1
    )
    plus, minus = (both * both).sum(0)
    return (plus + minus) / 2, noise.score(errors.astype(float)) * (plus - minus)[None] / 2 - both.sum(1)


def _with_slope(value: Array, slopes: Array, inputs: Array) -> Array:
    return value + jnp.vdot(slopes, inputs - lax.stop_gradient(inputs))


def risk_of_means(procedure: Procedure, noise: Noise, means: Array, draws: Draws) -> Array:
    """A simulated risk whose `jax.grad` in `means` is unbiased."""
    losses, slopes = losses_and_slopes(procedure, noise, lax.stop_gradient(means)[:, None], draws)
    return _with_slope(losses.mean(), slopes.mean(1), means)


def risk_of_prior(
    procedure: Procedure, noise: Noise, n: int, atoms: Array, weights: Array, draws: Draws
) -> Array:
    """The same in the atoms and weights of a prior."""
    labels = pick(jnp.arange(len(atoms)), lax.stop_gradient(jnp.cumsum(weights)), draws.part(1).uniform()[:n])
    losses, slopes = losses_and_slopes(procedure, noise, lax.stop_gradient(atoms)[labels], draws)
    # Each loss is compared with the mean of the others, which its own labels cannot affect.
    surprises = (losses - losses.mean()) / (draws.lanes - 1)
    risk = _with_slope(losses.mean(), slopes / draws.lanes, atoms[labels])
    return _with_slope(risk, surprises, jnp.log(weights.clip(min=1e-300))[labels].sum(0))
