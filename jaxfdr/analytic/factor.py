"""Exact outcomes under one common factor. Given its value the tests are independent, so integrate over it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.analytic.batteries import Totals
from jaxfdr.analytic.quadrature import normal_expectation
from jaxfdr.analytic.recipes import BatteryRecipe, Recipe, bracketed_totals
from jaxfdr.analytic.windows import MOST_WORK, require_within_reach
from jaxfdr.core.errors import InputError
from jaxfdr.models.groups import GroupLaw


@jax.jit
def _loaded_law(model: Any) -> GroupLaw:
    groups = model.group_law()
    return groups._replace(
        loadings=jnp.broadcast_to(model.factor_loadings(), groups.counts.shape).astype(float)
    )


class OverFactor(Recipe):
    """A weighted sum over values of the factor. `given` stacks the recipe for each."""

    given: BatteryRecipe
    values: np.ndarray
    weights: np.ndarray

    method: ClassVar[str] = "quadrature over the factor"

    def totals(self, procedure: Any, model: Any) -> Totals:
        groups = _loaded_law(model)

        def at(node: tuple[BatteryRecipe, Array]) -> Array:
            return jnp.array(node[0].bracketed(procedure, groups._replace(factor=node[1]))[0])

        return Totals(*(self.weights @ lax.map(jax.checkpoint(at), (self.given, self.values))))


def integrated(
    kind: type[BatteryRecipe], model: Any, procedure: Any, tolerance: float
) -> tuple[Recipe, np.ndarray, np.ndarray]:
    """The recipe that meets the tolerance if it can; its `Totals` and true rejections; and their errors."""
    groups = jax.device_get(_loaded_law(model))
    n, energy = float(model.n), float(groups.counts @ groups.energies)
    shrink = float(procedure.shrinkage(jnp.ones(())))
    recipes: dict[float, BatteryRecipe] = {}
    work = 0.0

    def outcomes(values: np.ndarray) -> np.ndarray | None:
        nonlocal work
        laws = [groups._replace(factor=value) for value in values]
        try:
            own = [kind.for_law(law, procedure, log_odds=22 - np.log(tolerance)) for law in laws]
            shared = kind.alike([*recipes.values(), *own])[-len(own) :]
            work += sum(each.work(like) for each, like in zip(own, shared, strict=True))
            require_within_reach(work, MOST_WORK if recipes else MOST_WORK / 2)  # half is kept for refining
        except InputError:
            if recipes:
                return None
            raise
        recipes.update(zip(values, shared, strict=True))
        found = np.array([bracketed_totals(*pair, procedure) for pair in zip(shared, laws, strict=True)])
        return np.dstack([found, found[:, :, 1] + np.array([-1, 1]) * found[:, :, 2]])

    def largest(edge: float) -> np.ndarray:
        """Bounds on each outcome's mean, given that the factor is beyond `edge`."""
        return np.array([energy + 2 * n * (edge**2 + 3 + shrink**2), n, n, 1, 1, n])

    # A ratio's error is the sum of two.
    values, weights, totals, errors = normal_expectation(outcomes, largest, tolerance / 3)
    given = jax.tree.map(lambda *leaves: np.array(leaves), *kind.alike([recipes[each] for each in values]))
    return OverFactor(given, values, weights), totals, errors
