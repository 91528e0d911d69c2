"""Scores candidates: exactly where that is possible and quick, and otherwise on common random numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic.batteries import Sizes, chain_sizes, single_step_loss, step_rule
from jaxfdr.analytic.evaluation import lacks_exact_form
from jaxfdr.analytic.groups import Groups
from jaxfdr.analytic.stream_means import stream_risk
from jaxfdr.analytic.streams import stream_loss
from jaxfdr.analytic.wealth_grid import WealthGrid, make_grid, wealth_range
from jaxfdr.draws import key_for
from jaxfdr.errors import InputError
from jaxfdr.memo import current_memo
from jaxfdr.metrics import Outcome, Scoring
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means
from jaxfdr.montecarlo.kernel import summarise_chunk
from jaxfdr.montecarlo.plan import make_plan
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.procedures.selectors import SingleStepRule
from jaxfdr.runtime import current_device, on_every_core
from jaxfdr.search.problem import Candidate, Problem
from jaxfdr.spec import with_array_leaves

#: Efforts, as the tests that one score simulates.
ROUGH, CAREFUL, DECISIVE = 1 << 21, 1 << 24, 1 << 27
_GRID_SIZE = 128
_QUICK_CHAIN = 3e7

# What the exact engine needs for one procedure: a grid, a chain's sizes, or None for a closed form.
Recipe = WealthGrid | Sizes | None


def exact_risk(procedure: Any, recipe: Recipe, groups: Groups, n: int) -> Array:
    """The risk under an iid prior or equal spikes, or under any groups for a single-step rule."""
    if isinstance(recipe, WealthGrid):
        return stream_loss(recipe, groups, n)
    return (
        single_step_loss(groups, procedure) if recipe is None else step_rule(groups, procedure, recipe).loss
    )


@functools.partial(jax.jit, static_argnums=(2, 4))
def _model_risk(procedure: Any, grid: WealthGrid | None, sizes: Sizes | None, model: Model, n: int) -> Array:
    if grid is not None and isinstance(model, Means):
        return stream_risk(grid, jnp.asarray(model.values))
    return exact_risk(procedure, sizes if grid is None else grid, Groups.of(model), n)


_groups = jax.jit(Groups.of)


class Judge:
    """Use it with x64 on. `seed` fixes the draws that all simulated scores share."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.key = problem, key_for(seed, 0)
        self.leaves = with_array_leaves(problem.procedures)
        self._memo, self._label, self.seed = current_memo(), repr(problem.procedure), seed

    @functools.cached_property
    def _grids(self) -> list[WealthGrid | None]:
        return [
            make_grid(each, wealth_range(each, self.problem.n), _GRID_SIZE)
            if isinstance(each, AlphaInvesting)
            else None
            for each in self.leaves
        ]

    def recipes(self, model: Model, effort: int) -> list[Recipe] | None:
        """How to work out each procedure's risk exactly, or None if the effort is better spent simulating."""
        if self.problem.engine != "auto" or any(lacks_exact_form(model, each) for each in self.leaves):
            return None
        recipes: list[Recipe] = []
        for procedure, grid in zip(self.leaves, self._grids, strict=True):
            if grid is not None or isinstance(procedure, SingleStepRule):
                recipes.append(grid)
                continue
            # Each size of chain is compiled anew, which a scan over all sizes cannot afford.
            if effort == ROUGH or isinstance(model, Means):
                return None
            try:
                sizes = chain_sizes(_groups(with_array_leaves(model)), procedure)
            except InputError:
                return None
            if math.prod(sizes) * (sizes.first + sizes.second) > _QUICK_CHAIN:
                return None
            recipes.append(sizes)
        return recipes

    def is_exact(self, candidate: Candidate) -> bool:
        return self.recipes(self.problem.model(candidate), CAREFUL) is not None

    def score(self, candidate: Candidate, effort: int, simulated: bool = False) -> float:
        """The objective. `simulated` forces simulation, for a comparison in which the noise must cancel."""

        def compute() -> float:
            model = self.problem.model(candidate)
            recipes = None if simulated else self.recipes(model, effort)
            risks = self._simulate(model, effort) if recipes is None else self._compute(model, recipes)
            return self.problem.value(risks, candidate.heights, candidate.counts)

        return float(self.recall("score", *candidate, effort, simulated, compute=compute))

    def recall(self, *inputs: Any, compute: Callable[[], Any]) -> np.ndarray:
        """`compute`, done once for these inputs and this procedure."""
        return self._memo.recall((self._label, *inputs), compute)

    def scores(self, candidates: list[Candidate], effort: int, simulated: bool = False) -> np.ndarray:
        """`score` of each, on every core."""
        work: Callable[[Candidate], float] = functools.partial(self.score, effort=effort, simulated=simulated)
        return np.array(on_every_core(work, candidates))

    def _compute(self, model: Model, recipes: list[Recipe]) -> list[float]:
        risks = []
        for procedure, recipe in zip(self.leaves, recipes, strict=True):
            grid, sizes = (recipe, None) if isinstance(recipe, WealthGrid) else (None, recipe)
            risks.append(
                float(
                    _model_risk(
                        procedure, grid, sizes, with_array_leaves(model), 0 if grid is None else model.n
                    )
                )
            )
        return risks

    def _simulate(self, model: Model, effort: int) -> list[float]:
        plan = make_plan(model, self.problem.procedures, Scoring(), "auto", 4096, current_device())
        replicates = min(max(effort // plan.tests, effort >> 19, 2), effort >> 9)
        chunks = chunk_summaries(summarise_chunk, plan, self.seed, range(replicates), [current_device()])
        summary = merged(chunks, lambda _: None)
        losses = Outcome(*summary.moments.sums.reshape(len(plan.order), -1).T).loss
        return list(losses[np.argsort(plan.order)] / replicates)
