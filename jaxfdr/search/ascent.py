"""Tunes the heights (and a prior's weights) of all starts together, with optax."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxfdr.analytic.figures import needs_losses_alone
from jaxfdr.analytic.recipes import Chain, Recipe, Recursion
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.models.priors import Prior
from jaxfdr.montecarlo import gradients
from jaxfdr.numerics.kernels import kernels_allowed
from jaxfdr.search.objective import CAREFUL, Objective
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate, Problem, oracle_risks

STEPS = 60
_LONGEST_SIMULATED = 5000
_SIMULATED_TESTS = 1 << 17
_FIRST_REPLICATE = 1 << 31  # past those that any score uses


class _Parameters(NamedTuple):
    """For fixed means, `heights` holds all n and `log_growth` is idle. For a prior it scales each count."""

    heights: Array
    log_growth: Array


class _Progress(NamedTuple):
    parameters: _Parameters
    optimizer_state: Any


class _Ascent:
    """The steps of one start. Its `counts` are a prior's, or else 1 at each spike and 0 elsewhere."""

    def __init__(
        self, objective: Objective, problem: Problem, recipes: list[Recipe] | None, optimizer: Any
    ) -> None:
        self.objective = objective
        self.problem = problem
        self.procedures = with_array_leaves(problem.procedures)
        self.recipes = recipes
        self.optimizer = optax.with_extra_args_support(optimizer)

    def begin(self, heights: Array, counts: Array) -> _Progress:
        parameters = _Parameters(heights, jnp.zeros(len(counts) if self.problem.is_prior else 1))
        return _Progress(parameters, self.optimizer.init(parameters))

    def inside(self, parameters: _Parameters, counts: Array) -> tuple[Array, Array]:
        """Heights and counts. Each iterate is mapped into the set, so the gradient slides along its edge."""
        if self.problem.is_prior:
            return self.problem.shrunk(parameters.heights, counts * jnp.exp(parameters.log_growth))
        return self.problem.shrunk(parameters.heights * counts, counts)

    def advance(self, progress: _Progress, counts: Array, step: Array) -> _Progress:
        def loss(parameters: _Parameters) -> Array:
            point = self.inside(parameters, counts)
            risks = self._simulated_risks(*point, step) if self.recipes is None else self._exact_risks(*point)
            oracle = point[1] @ oracle_risks(point[0])
            return -self.objective.value([{"loss": risk, "oracle_loss": oracle} for risk in risks])

        parameters, state = progress
        value, slopes = jax.value_and_grad(loss)(parameters)
        slopes = jax.tree.map(lambda slope: jnp.where(jnp.isfinite(slope), slope, 0), slopes)
        updates, state = self.optimizer.update(
            slopes, state, parameters, value=value, grad=slopes, value_fn=loss
        )
        return _Progress(optax.apply_updates(parameters, updates), state)

    def _law(self, heights: Array, counts: Array) -> tuple[Any, Any]:
        n = self.problem.n
        return jnp.append(0, heights), jnp.append(1 - counts.sum() / n, counts / n)

    def _exact_risks(self, heights: Any, counts: Array) -> list[Array]:
        pairs = zip(self.recipes or [], self.procedures, strict=True)
        problem = self.problem
        with kernels_allowed(False):
            if not problem.is_prior:
                return [recipe.loss_of_means(procedure, heights) for recipe, procedure in pairs]
            model = Prior(problem.n, *self._law(heights, counts))
            return [recipe.loss(procedure, model) for recipe, procedure in pairs]

    def _simulated_risks(self, heights: Array, counts: Array, step: Array) -> list[Array]:
        n = self.problem.n
        noise = self.problem.noise
        lanes = int(np.clip(_SIMULATED_TESTS // n, 16, 1024))
        first = _FIRST_REPLICATE + step * lanes
        draws = gradients.whole_batteries(jnp.asarray(self.objective.key), first, lanes, n)
        if not self.problem.is_prior:
            return [gradients.risk_of_means(each, noise, heights, draws) for each in self.procedures]
        law = self._law(heights, counts)
        return [gradients.risk_of_prior(each, noise, n, *law, draws) for each in self.procedures]


def _shared_recipes(objective: Objective, problem: Problem, starts: list[Candidate]) -> list[Recipe] | None:
    """Recipes that serve every start, whatever its heights become."""
    by_start = [objective.recipes(start, CAREFUL) for start in starts]
    if any(recipes is None for recipes in by_start):
        return None
    shared = []
    for options in zip(*by_start, strict=True):
        if not isinstance(options[0], Chain):
            shared.append(options[0])
        elif problem.is_prior:
            shared.append(max(options, key=lambda chain: chain.sizes))
        else:
            return None  # a chain needs the spikes to stay equal
    return shared


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_vector(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """`ravel_pytree`, for an optimiser's state that may hold random keys."""
    plain = jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)
    vector, unravel = ravel_pytree(plain)

    def restore(like: Array, leaf: Array) -> Array:
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf

    return vector, lambda vector: jax.tree.map(restore, tree, unravel(vector))


def _run(ascent: _Ascent, heights: np.ndarray, counts: np.ndarray) -> tuple[Array, Array]:
    """The last heights and counts of each start. Between stretches the progress is a vector, to be saved."""
    # A stream skips its zero means, which it could not do under vmap with other starts.
    has_stream = any(isinstance(each, Recursion) for each in ascent.recipes or [])
    in_turn = has_stream and not ascent.problem.is_prior

    def begin(heights: Array, counts: Array) -> tuple[Array, Callable[[Array], _Progress]]:
        return _as_vector(jax.vmap(ascent.begin)(heights, counts))

    @jax.jit
    def stretch(first: Array, end: Array, vector: Array, heights: Array, counts: Array) -> tuple[Array, Any]:
        """The progress after these steps, and where it stands. One function does all, to compile once."""

        def run(start: tuple[_Progress, Array]) -> _Progress:
            progress, counts = start
            return lax.fori_loop(first, end, lambda step, now: ascent.advance(now, counts, step), progress)

        initial, unpack = begin(heights, counts)
        starts = unpack(jnp.where(first == 0, initial, vector)), counts
        progress = lax.map(run, starts) if in_turn else jax.vmap(run)(starts)
        return _as_vector(progress)[0], jax.vmap(ascent.inside)(progress.parameters, counts)

    shape = jax.eval_shape(lambda *starts: begin(*starts)[0], heights, counts).shape
    vector = ascent.objective.memo.iterate(
        (ascent.objective.label, "ascending", heights, counts),
        np.zeros(shape),
        lambda first, end, vector: stretch(first, end, vector, heights, counts)[0],
        STEPS,
    )
    return stretch(STEPS, STEPS, vector, heights, counts)[1]


def ascend(
    objective: Objective, problem: Problem, starts: list[Candidate], optimizer: Any
) -> list[Candidate]:
    """The starts after gradient ascent, or none where the metric has no gradient within reach."""
    if not needs_losses_alone(objective.metric):
        return []
    recipes = _shared_recipes(objective, problem, starts)
    if recipes is None and problem.n > _LONGEST_SIMULATED:
        return []
    if problem.is_prior:
        heights = np.stack([start.heights for start in starts])
        counts = np.stack([start.counts for start in starts])
    elif problem.n <= LONGEST_VECTOR:
        heights = np.stack([start.means(problem.n) for start in starts])
        counts = (heights != 0).astype(float)
    else:
        return []
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.03, STEPS), eps=1e-12)
    ascent = _Ascent(objective, problem, recipes, optimizer)
    heights, counts = objective.recall(
        "ascent", heights, counts, compute=lambda: _run(ascent, heights, counts)
    )
    ends = [Candidate(*end, None) for end in zip(heights, counts, strict=True) if np.isfinite(np.dot(*end))]
    projected = objective.space.projected
    return [projected(end if problem.is_prior else Candidate.of_means(end.heights)) for end in ends]
