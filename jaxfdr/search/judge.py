"""Scores candidates: exactly where that is possible and quick, and otherwise on common random numbers."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfdr.analytic.chains import chain_sizes
from jaxfdr.analytic.evaluation import lacks_exact_form
from jaxfdr.analytic.groups import Groups
from jaxfdr.analytic.recipes import Chain, ClosedForm, Recipe, Recursion, model_loss
from jaxfdr.analytic.wealth_grid import WORKING_SIZE, make_grid, wealth_range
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
# A replicate counts as no fewer and no more tests than these, which bounds the replicates of an effort.
_LEAST_TESTS, _MOST_TESTS = 1 << 9, 1 << 19
_PLANNED_REPLICATES = 4096  # the same for every effort, so that all share one compiled layout
_QUICK_CHAIN_WORK = 3e7

_groups = jax.jit(Groups.of)


def _quick_chain(model: Model, procedure: Any) -> Chain | None:
    try:
        sizes = chain_sizes(_groups(with_array_leaves(model)), procedure)
    except InputError:
        return None
    return Chain(sizes) if sizes.work <= _QUICK_CHAIN_WORK else None


class Judge:
    """Use it with x64 on. `seed` fixes the moves, and the draws that all simulated scores share."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem = problem
        self.seed = seed
        # Past any seed that a caller can give, so that the draws that choose a winner never evaluate it.
        self._draw_seed = (1 << 128) + seed
        self.key = key_for(self._draw_seed, 0)
        self.procedures = with_array_leaves(problem.procedures)
        self.memo = current_memo()
        # With the numbers, as a user's procedure need not print them all.
        self.label = repr([np.asarray(leaf).tolist() for leaf in jax.tree.leaves(problem.procedure)])

    @functools.cached_property
    def _standing_recipes(self) -> list[Recipe | None]:
        """For each procedure, the recipe that serves every model, if there is one."""
        n = self.problem.n

        def recipe_for(procedure: Any) -> Recipe | None:
            if isinstance(procedure, AlphaInvesting):
                return Recursion(make_grid(procedure, wealth_range(procedure, n), WORKING_SIZE), n)
            return ClosedForm() if isinstance(procedure, SingleStepRule) else None

        return [recipe_for(each) for each in self.procedures]

    def recipes(self, model: Model, effort: int) -> list[Recipe] | None:
        """How to work out each procedure's risk exactly, or None if the effort is better spent simulating."""
        if self.problem.engine != "auto" or any(lacks_exact_form(model, each) for each in self.procedures):
            return None
        recipes = []
        for procedure, recipe in zip(self.procedures, self._standing_recipes, strict=True):
            # Each size of chain is compiled anew, which a scan over all sizes cannot afford.
            if recipe is None and effort != ROUGH and not isinstance(model, Means):
                recipe = _quick_chain(model, procedure)
            if recipe is None:
                return None
            recipes.append(recipe)
        return recipes

    def is_exact(self, candidate: Candidate) -> bool:
        return self.recipes(self.problem.model(candidate), CAREFUL) is not None

    def score(self, candidate: Candidate, effort: int, simulated: bool = False) -> float:
        """The objective. `simulated` forces simulation, for a comparison in which the noise must cancel."""

        def compute() -> float:
            return self.problem.value(
                self.risks(candidate, effort, simulated), candidate.heights, candidate.counts
            )

        return float(self.recall("score", *candidate, effort, simulated, compute=compute))

    def risks(self, candidate: Candidate, effort: int, simulated: bool = False) -> list[float]:
        """The risk of each of the problem's procedures."""
        model = self.problem.model(candidate)
        recipes = None if simulated else self.recipes(model, effort)
        return self._simulate(model, effort) if recipes is None else self._compute(model, recipes)

    def recall(self, *inputs: Any, compute: Callable[[], Any]) -> np.ndarray:
        """`compute`, done once for these inputs and this procedure."""
        return self.memo.recall((self.label, *inputs), compute)

    def scores(self, candidates: list[Candidate], effort: int, simulated: bool = False) -> np.ndarray:
        """`score` of each, on every core."""
        return np.array(on_every_core(lambda each: self.score(each, effort, simulated), candidates))

    def _compute(self, model: Model, recipes: list[Recipe]) -> list[float]:
        model = with_array_leaves(model)
        pairs = zip(recipes, self.procedures, strict=True)
        return [float(model_loss(recipe, procedure, model)) for recipe, procedure in pairs]

    def _simulate(self, model: Model, effort: int) -> list[float]:
        device = current_device()
        plan = make_plan(model, self.problem.procedures, Scoring(), "auto", _PLANNED_REPLICATES, device)
        replicates = effort // min(max(plan.tests, _LEAST_TESTS), _MOST_TESTS)
        chunks = chunk_summaries(summarise_chunk, plan, self._draw_seed, range(replicates), [device])
        summary = merged(chunks, lambda _: None)
        losses = Outcome(*summary.moments.sums.reshape(len(plan.order), -1).T).loss
        return list(losses[np.argsort(plan.order)] / replicates)
