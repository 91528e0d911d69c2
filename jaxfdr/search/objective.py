"""Scores the points of a space: exactly where that is quick, or else on common random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxfdr import planner
from jaxfdr.analytic.figures import expected_terms, is_computable, needs_losses_alone
from jaxfdr.analytic.recipes import Recipe
from jaxfdr.core.errors import InputError
from jaxfdr.core.memo import current_memo
from jaxfdr.core.metrics import Metric, Scoring, Term, usual_metrics
from jaxfdr.core.spec import spell, with_array_leaves
from jaxfdr.evaluation.simulation import Setup, Simulation
from jaxfdr.models.evidence import BaseModel
from jaxfdr.models.vetting import require_model
from jaxfdr.montecarlo.expectations import known_means
from jaxfdr.montecarlo.runner import chunk_summaries, merged
from jaxfdr.numerics.draws import key_for
from jaxfdr.numerics.runtime import current_device, on_every_core
from jaxfdr.procedures.vetting import require_procedure
from jaxfdr.search.space import Space

#: Efforts, as the tests that one score simulates.
ROUGH, CAREFUL, DECISIVE = 1 << 21, 1 << 24, 1 << 27
# A replicate counts as no fewer and no more tests than these, which bounds the replicates of an effort.
_LEAST_TESTS, _MOST_TESTS = 1 << 9, 1 << 19
PLANNED_REPLICATES = 4096  # the same for every effort, so that all share one compiled layout
#: The least relative gain that counts, for exact scores and for simulated ones.
EXACT_GAIN, SIMULATED_GAIN = 1e-7, 1e-3
_FRESH_TESTS = 1 << 29
_LEAST_FRESH, _MOST_FRESH = 256, 1 << 21  # replicates

Expected = dict[Term, Any]


def scoring_of(metric: Metric) -> Scoring:
    if metric == usual_metrics(metric.below)["mfdr"]:
        return Scoring(eta=metric.below)
    return Scoring(added=() if metric == usual_metrics().get(metric.name) else (metric,))


class Objective:
    """A metric over a space. `given` is the other half of the pair: a procedure, or else a model.

    With `versus`, that procedure's loss takes the oracle's place. `seed` fixes the moves, and the draws that
    all simulated scores share. With `least`, a score is minus the metric. Use it with x64 on.
    """

    def __init__(
        self,
        metric: Metric,
        space: Space,
        given: Any,
        versus: Any = None,
        seed: int = 0,
        allows_exact: bool = True,
        least: bool = False,
    ) -> None:
        self.sign = -1 if least else 1
        self.metric, self.space, self.given, self.versus, self.seed = metric, space, given, versus, seed
        self.allows_exact = allows_exact and is_computable(metric)
        self.scoring = scoring_of(metric)
        # Past any seed that a caller can give, so that the draws that choose a winner never evaluate it.
        self.draw_seed = (1 << 128) + seed
        self.key = key_for(self.draw_seed, 0)
        self.memo = current_memo()
        self.label = _label(given), metric.name, type(space).__name__
        self._standing: dict[Any, Recipe | None] = {}

    def setting(self, point: Any) -> tuple[Any, list[Any]]:
        """The model and the procedures at `point`."""
        member = self.space.member(point)
        model, procedure = (self.given, member) if isinstance(self.given, BaseModel) else (member, self.given)
        procedures = [require_procedure(procedure, require_model(model).n)]
        return model, procedures if self.versus is None else [*procedures, self.versus]

    def value(self, expected: Sequence[Expected], sigma: float = 1.0) -> Any:
        """The metric, from the means of each procedure's terms."""
        rival = {"oracle_loss": expected[1]["loss"]} if self.versus is not None else {}
        return self.scoring.metrics(sigma)[self.metric.name].of(expected[0] | rival)

    def recipes(self, point: Any, effort: int) -> list[Recipe] | None:
        """How to evaluate each procedure exactly, or None if the effort is better spent simulating."""
        return self._recipes(*self.setting(point), effort)

    def _recipes(self, model: Any, procedures: list[Any], effort: int) -> list[Recipe] | None:
        if not self.allows_exact or any(planner.exact_obstacle(model, each) for each in procedures):
            return None
        recipes = []
        for procedure in with_array_leaves(procedures):
            kind, key = planner.RECIPES[procedure.form], (model.n, _label(procedure))
            if key not in self._standing:
                self._standing[key] = kind.for_any_model(procedure, model.n)
            # A recipe that is sized to the model compiles anew, which a scan over all sizes cannot afford.
            recipe = self._standing[key] or (
                effort != ROUGH and kind.if_quick(with_array_leaves(model), procedure)
            )
            if not recipe:
                return None
            recipes.append(recipe)
        return recipes

    def is_exact(self, point: Any) -> bool:
        return self.recipes(point, CAREFUL) is not None

    def least_gain(self, *points: Any) -> float:
        """The relative gain that makes a move worth taking, from the first point to any other given."""
        return EXACT_GAIN if self.is_exact(points[0]) else SIMULATED_GAIN

    def replicates(self, effort: int, tests: int) -> int:
        return effort // min(max(tests, _LEAST_TESTS), _MOST_TESTS)

    def fresh(self, point: Any) -> Simulation:
        """A simulation on draws that no score has seen."""
        return self.run_fresh(Setup.of(*self.setting(point), self.scoring, 1 << 20))

    def run_fresh(self, setup: Setup) -> Simulation:
        replicates = min(max(_FRESH_TESTS // setup.plan.tests, _LEAST_FRESH), _MOST_FRESH)
        return setup.run(replicates, self.seed, lambda _: None)

    def score(self, point: Any, effort: int, simulated: bool = False) -> float:
        """The metric, or -inf where it is undefined. `simulated` forces simulation, so that noise cancels."""

        def compute() -> float:
            model, procedures = self.setting(point)
            with np.errstate(invalid="ignore", divide="ignore"):
                value = self.value(self.expected(model, procedures, effort, simulated), model.sigma)
            return self.sign * value if np.isfinite(value) else -np.inf

        leaves, structure = jax.tree.flatten(point)
        return float(self.recall("score", structure, *leaves, effort, simulated, compute=compute))

    def scores(self, points: list[Any], effort: int, simulated: bool = False) -> np.ndarray:
        """`score` of each, on every core."""
        return np.array(on_every_core(lambda each: self.score(each, effort, simulated), points))

    def recall(self, *inputs: Any, compute: Callable[[], Any]) -> np.ndarray:
        """`compute`, done once for these inputs and what is given."""
        return self.memo.recall((self.label, *inputs), compute)

    def expected(
        self, model: Any, procedures: list[Any], effort: int, simulated: bool = False
    ) -> list[Expected]:
        """The means of each procedure's terms."""
        if self.metric.needs_loss and not model.has_loss:
            raise InputError(f"{type(model).__name__} has no loss, so it has no {self.metric.name}.")
        recipes = None if simulated else self._recipes(model, procedures, effort)
        if recipes is None:
            return self._simulate(model, procedures, effort)
        model, procedures, scoring = with_array_leaves((model, procedures, Scoring()))
        pairs = zip(recipes, procedures, strict=True)
        alone = needs_losses_alone(self.metric)
        return jax.device_get([expected_terms(recipe, model, each, scoring, alone) for recipe, each in pairs])

    def _simulate(self, model: Any, procedures: list[Any], effort: int) -> list[Expected]:
        plan = planner.plan_simulation(model, procedures, self.scoring, PLANNED_REPLICATES)
        replicates = self.replicates(effort, plan.tests)
        devices = [current_device()]
        chunks = chunk_summaries(plan.kernel, plan, self.draw_seed, range(replicates), devices)
        totals = merged(chunks, lambda _: None).moments.sums.reshape(len(procedures), -1)
        sums = totals[np.argsort(plan.order)]
        known = known_means(model, procedures[:1], self.scoring, controlled=model.has_loss)
        known = {term: np.ravel(mean)[0] for term, mean in known.items()}
        return [dict(zip(plan.job.columns, each / replicates, strict=True)) | known for each in sums]


def _label(spec: Any) -> str:
    """Tells apart two specs by their classes, static fields and numbers, which a repr may leave out."""
    leaves, structure = jax.tree.flatten(spec)
    return repr([structure, *(spell(np.asarray(leaf)) for leaf in leaves)])
