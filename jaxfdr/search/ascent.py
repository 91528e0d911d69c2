"""Tunes the heights (and a prior's weights) of all starts in one vectorised run of optax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxfdr.analytic.batteries import Sizes
from jaxfdr.analytic.groups import Groups
from jaxfdr.analytic.stream_means import stream_risk
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.montecarlo import gradients
from jaxfdr.search.judge import CAREFUL, Judge, Recipe, exact_risk
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate

STEPS = 60
_LONGEST_SIMULATED = 5000
_SIMULATED_TESTS = 1 << 17


def _shared_recipes(judge: Judge, starts: list[Candidate]) -> list[Recipe] | None:
    """Recipes that serve every start, whatever its heights become."""
    each = [judge.recipes(judge.problem.model(start), CAREFUL) for start in starts]
    if any(recipes is None for recipes in each):
        return None
    shared = [
        max(options) if isinstance(options[0], Sizes) else options[0] for options in zip(*each, strict=True)
    ]
    return None if judge.problem.over == "means" and any(isinstance(r, Sizes) for r in shared) else shared


def ascend(judge: Judge, starts: list[Candidate], optimizer: Any) -> list[Candidate]:
    """The starts after gradient ascent, or none where only a long dense simulation would give a gradient."""
    problem, recipes = judge.problem, _shared_recipes(judge, starts)
    n, is_prior = problem.n, problem.over == "prior"
    if n > (_LONGEST_SIMULATED if recipes is None else np.inf if is_prior else LONGEST_VECTOR):
        return []
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.03, STEPS), eps=1e-12)
    optimizer, lanes = optax.with_extra_args_support(optimizer), int(np.clip(_SIMULATED_TESTS // n, 16, 1024))

    def risk(index: int, heights: Array, counts: Array, step: Array) -> Array:
        procedure = judge.leaves[index]
        atoms, weights = jnp.append(0, heights), jnp.append(1 - counts.sum() / n, counts / n)
        if recipes is None:
            draws = gradients.whole_batteries(jnp.asarray(judge.key), (1 << 31) + step * lanes, lanes, n)
            if is_prior:
                return gradients.risk_of_prior(procedure, problem.noise, n, atoms, weights, draws)
            return gradients.risk_of_means(procedure, problem.noise, heights, draws)
        if is_prior:
            return exact_risk(
                procedure, recipes[index], Groups(jnp.array([float(n)]), atoms[None], weights[None]), n
            )
        if isinstance(grid := recipes[index], WealthGrid):
            return stream_risk(grid, heights)
        return exact_risk(procedure, None, Groups(jnp.ones(n), heights[:, None], jnp.ones((n, 1))), n)

    def run(heights: Array, counts: Array) -> tuple[Array, Array]:
        def inside(parameters: tuple[Array, Array]) -> tuple[Array, Array]:
            """Every iterate is mapped into the set, so the gradient slides along its boundary."""
            if is_prior:
                return problem.shrunk(parameters[0], counts * jnp.exp(parameters[1]))
            return problem.shrunk(parameters[0] * counts, counts)

        def advance(step: Array, carry: Any) -> Any:
            def loss(parameters: tuple[Array, Array]) -> Array:
                point = inside(parameters)
                return -problem.value([risk(k, *point, step) for k in range(len(judge.leaves))], *point)

            parameters, state = carry
            value, slopes = jax.value_and_grad(loss)(parameters)
            slopes = jax.tree.map(lambda slope: jnp.where(jnp.isfinite(slope), slope, 0), slopes)
            updates, state = optimizer.update(
                slopes, state, parameters, value=value, grad=slopes, value_fn=loss
            )
            return optax.apply_updates(parameters, updates), state

        first = heights, jnp.zeros(len(counts) if is_prior else 1)
        return inside(lax.fori_loop(0, STEPS, advance, (first, optimizer.init(first)))[0])

    heights = np.stack([start.heights if is_prior else start.means(n) for start in starts])
    counts = np.stack([start.counts for start in starts]) if is_prior else (heights > 0).astype(float)
    # A stream skips its zero means, which it could not do side by side with other starts.
    skips = not is_prior and any(isinstance(recipe, WealthGrid) for recipe in recipes or [])
    batched = (lambda *both: lax.map(lambda each: run(*each), both)) if skips else jax.vmap(run)
    ends = zip(
        *judge.recall("ascent", heights, counts, compute=lambda: jax.jit(batched)(heights, counts)),
        strict=True,
    )
    found = [
        Candidate(h, c, None) if is_prior else Candidate.of_means(h) for h, c in ends if np.isfinite(h @ c)
    ]
    return [problem.feasible(each) for each in found]
