"""The three ways to work out a procedure's expected outcome. A recipe fixes every shape, for `jit`."""

import abc
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic import wealth_grid
from jaxfdr.analytic.batteries import RECIPROCAL_ERROR, Totals, rates_at, single_step
from jaxfdr.analytic.chains import step_rule, within_reach
from jaxfdr.analytic.refine import ROUNDING
from jaxfdr.analytic.stream_means import risk_on_fixed_grid, stream_risk
from jaxfdr.analytic.streams import stream_loss, stream_totals
from jaxfdr.analytic.windows import LOG_ODDS, Sizes, find_window
from jaxfdr.core.errors import InputError
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.models.fixed import Means
from jaxfdr.models.groups import GroupLaw
from jaxfdr.procedures.base import Form

# What a rejection can cost on average in an event of chance 1e-30 or more, among up to 1e15 tests.
_MOST_SQUARED_ERROR = 500
_MOST_NODE_STEPS = 512 * 100_000


def _means(model: Any) -> np.ndarray:
    return model.marginal()[0] / model.sigma


class Recipe(eqx.Module):
    """Losses are in units of sigma. `method` names the mathematics, for people."""

    method: eqx.AbstractClassVar[str]

    @classmethod
    def for_any_model(cls, procedure: Any, n: int) -> "Recipe | None":
        """For a search: a recipe that is accurate enough to compare any models of n tests, or None."""
        return None

    @classmethod
    def if_quick(cls, model: Any, procedure: Any) -> "Recipe | None":
        """Otherwise one for this model, if it is quicker than simulating."""
        return None

    @abc.abstractmethod
    def totals(self, procedure: Any, model: Any) -> Totals:
        """Every outcome."""

    def loss(self, procedure: Any, model: Any) -> Array:
        """The risk alone, which may cost far less."""
        return self.totals(procedure, model).loss

    def loss_of_means(self, procedure: Any, means: Any) -> Array:
        """The risk of fixed means, to be differentiated in them alone, which may cost less again."""
        return self.loss(procedure, Means(means))


def require_positive_level(model: Any, rule: Any) -> None:
    if np.abs(_means(model)).max() > wealth_grid.NEVER_REJECTED and rule.level(1.0, 1.0 * model.n) < 1e-300:
        raise InputError("There is no exact form for such large means at a level of 0; use simulate.")


class BatteryRecipe(Recipe):
    """For independent tests whose order is immaterial. It has no grid to refine, and bounds its own error."""

    @classmethod
    def for_law(cls, law: Any, procedure: Any, log_odds: float = LOG_ODDS) -> Self:
        """Sized to a model or a `GroupLaw`. It may skip states whose chance is below exp(-log_odds)."""
        return cls()

    @classmethod
    def alike(cls, recipes: list[Self]) -> list[Self]:
        """The same recipes with one shape, so that they share compiled code."""
        return recipes

    def work(self, shaped_as: Self) -> float:
        """Its multiplications, where they are enough to matter."""
        return 0.0

    @abc.abstractmethod
    def bracketed(self, procedure: Any, groups: GroupLaw) -> tuple[Totals, Totals]:
        """Every outcome, and its error apart from relative rounding."""

    def totals(self, procedure: Any, model: Any) -> Totals:
        return self.bracketed(procedure, model.group_law())[0]


def _groups(law: Any) -> GroupLaw:
    return law if isinstance(law, GroupLaw) else law.group_law()


@jax.jit
def bracketed_totals(recipe: BatteryRecipe, law: Any, procedure: Any) -> Array:
    """Two rows, for a model or a `GroupLaw`: the `Totals`, and their errors."""
    return jnp.array(recipe.bracketed(procedure, _groups(law)))


class ClosedForm(BatteryRecipe):
    """For a single-step rule."""

    method: ClassVar[str] = "a closed form"

    @classmethod
    def for_any_model(cls, procedure: Any, n: int) -> Recipe:
        return cls()

    def bracketed(self, procedure: Any, groups: GroupLaw) -> tuple[Totals, Totals]:
        totals, zero = single_step(groups, procedure), jnp.zeros(())
        return totals, Totals(zero, zero, zero, RECIPROCAL_ERROR * totals.false_share, zero)

    def loss(self, procedure: Any, model: Any) -> Array:
        groups = model.group_law()
        return groups.counts @ rates_at(groups, procedure, jnp.ones(1)).loss[0]


@jax.jit
def _chances(law: Any, rule: Any, ranks: Array) -> tuple[Array, Array]:
    groups = _groups(law).merged()
    return groups.counts, rates_at(groups, rule, ranks).power


class Chain(BatteryRecipe):
    """For a step-up or step-down rule, under an iid prior or two kinds of test. It holds a `Window`."""

    start: float
    sizes: Sizes = eqx.field(static=True)
    outside: float

    method: ClassVar[str] = "a Markov chain on the counts beyond each cutoff"

    @classmethod
    def for_law(cls, law: Any, procedure: Any, log_odds: float = LOG_ODDS, for_search: bool = False) -> Self:
        def chances(ranks: np.ndarray) -> Any:
            return jax.device_get(_chances(law, procedure, ranks))

        n = float(law.counts.sum() if isinstance(law, GroupLaw) else law.n)
        return cls(*find_window(chances, n, procedure.form is Form.STEP_UP, log_odds, for_search))

    @classmethod
    def alike(cls, recipes: list[Self]) -> list[Self]:
        sizes = Sizes.at_least(*(np.max(part, 0) for part in zip(*(c.sizes for c in recipes), strict=True)))
        return [cls(each.start, sizes, each.outside) for each in recipes]

    @classmethod
    def if_quick(cls, model: Any, procedure: Any) -> Recipe | None:
        with suppress(InputError):  # a search soon makes spikes in a given order unequal
            if not model.is_shared():
                return cls.for_law(model, procedure, for_search=True)
        return None

    def work(self, shaped_as: Self) -> float:
        return self.sizes.ranks * shaped_as.sizes.step_work

    def bracketed(self, procedure: Any, groups: GroupLaw) -> tuple[Totals, Totals]:
        groups = groups.merged()
        totals, dropped = step_rule(groups, procedure, self.start, self.sizes)
        skipped = dropped + self.outside
        counted = skipped * jnp.minimum(self.start + self.sizes.ranks, groups.counts.sum())
        # The risk is the sum of the squared means less what rejections save, which can cancel.
        energy = groups.total(within_reach(groups.atoms, procedure.sides) ** 2)
        loss = (ROUNDING + skipped) * energy + _MOST_SQUARED_ERROR * counted
        return totals, Totals(loss, counted, counted, skipped, skipped)


class Recursion(Recipe):
    """For a chain on wealth over n tests. The grid stands for the procedure after `certain` rejections."""

    grid: wealth_grid.WealthGrid
    n: int = eqx.field(static=True)
    certain: int = eqx.field(static=True, default=0)

    method: ClassVar[str] = "a backward recursion over a grid of wealths"

    @classmethod
    def ladder(cls, model: Any, procedure: Any) -> tuple[Callable[[Any, int], Recipe], Sequence[int]]:
        """The recipe for a procedure on a grid of a given size, and the sizes to refine through.

        Tests at level 1 are taken apart. A one-sided risk jumps there, and no cubic may cross a jump.
        """
        n, means = int(model.n), _means(model)
        certain = int(wealth_grid.certain_tests(procedure, n))
        later = wealth_grid.after_rejections(procedure, certain)
        ends = wealth_grid.wealth_range(later, n - certain, np.abs(means).max())
        can_slip = procedure.sides == 1 and means.min() < 0 and n - certain > 1
        if can_slip and wealth_grid.returns_near_level_one(later, ends):
            raise InputError("There is no exact form for negative means as a level tends to 1; use simulate.")

        nodes = wealth_grid.node_placement(later, ends)

        def on_grid(rule: Any, size: int) -> Recipe:
            grid = wealth_grid.make_grid(wealth_grid.after_rejections(rule, certain), nodes(size))
            return cls(grid, n, certain)

        sizes = [size for size in wealth_grid.GRID_SIZES if size * n <= _MOST_NODE_STEPS]
        return on_grid, wealth_grid.grid_sizes(later, ends, sizes)

    @classmethod
    def for_any_model(cls, procedure: Any, n: int) -> Recipe:
        nodes = wealth_grid.node_placement(procedure, wealth_grid.wealth_range(procedure, n))
        return cls(wealth_grid.make_grid(procedure, nodes(wealth_grid.WORKING_SIZE)), n)

    def totals(self, procedure: Any, model: Any) -> Totals:
        return stream_totals(self.grid, model.law_in_order(self.n), self.n, self.certain)

    def loss(self, procedure: Any, model: Any) -> Array:
        groups = model.law_in_order(self.n)
        if model.mean_law is MeanLaw.GROUPS and not self.certain:
            return stream_risk(self.grid, groups.atoms[:, 0])
        return stream_loss(self.grid, groups, self.n, self.certain)

    def loss_of_means(self, procedure: Any, means: Any) -> Array:
        if self.certain:
            return super().loss_of_means(procedure, means)
        return risk_on_fixed_grid(self.grid, means)
