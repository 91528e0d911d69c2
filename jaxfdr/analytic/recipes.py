"""The three ways to work out a procedure's expected outcome. A recipe fixes every shape, for `jit`."""

import abc
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.analytic import wealth_grid
from jaxfdr.analytic.batteries import RECIPROCAL_ERROR, Totals, rates_at, single_step
from jaxfdr.analytic.chains import Sizes, chain_sizes, step_rule, within_reach
from jaxfdr.analytic.refine import ROUNDING
from jaxfdr.analytic.stream_means import stream_risk
from jaxfdr.analytic.streams import stream_loss, stream_totals
from jaxfdr.core.errors import InputError
from jaxfdr.models.evidence import MeanLaw

_QUICK_CHAIN_WORK = 3e7
_MOST_NODE_STEPS = 512 * 100_000

#: The recipe for a procedure on a grid of a given size, and the sizes to refine through, if there is a grid.
Ladder = tuple[Callable[[Any, int], "Recipe"], Sequence[int]]


def _means(model: Any) -> np.ndarray:
    return model.marginal()[0] / model.sigma


class Recipe(eqx.Module):
    """Losses are in units of sigma. `method` names the mathematics, for people."""

    method: eqx.AbstractClassVar[str]
    #: The relative error of its false discovery proportion.
    share_error: ClassVar[float] = RECIPROCAL_ERROR

    @classmethod
    @abc.abstractmethod
    def ladder(cls, model: Any, procedure: Any) -> Ladder:
        """Sizes itself to a concrete model and procedure."""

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

    @abc.abstractmethod
    def loss(self, procedure: Any, model: Any) -> Array:
        """The risk alone, which costs far less."""

    def loss_rounding(self, procedure: Any, model: Any) -> float:
        """What cancellation can do to the risk."""
        return 0.0


def _require_positive_level(model: Any, rule: Any) -> None:
    if np.abs(_means(model)).max() > wealth_grid.NEVER_REJECTED and rule.level(1.0, 1.0 * model.n) < 1e-300:
        raise InputError("There is no exact form for such large means at a level of 0; use simulate.")


class ClosedForm(Recipe):
    """For a single-step rule."""

    method: ClassVar[str] = "a closed form"

    @classmethod
    def ladder(cls, model: Any, procedure: Any) -> Ladder:
        _require_positive_level(model, procedure)
        return lambda *_: cls(), ()

    @classmethod
    def for_any_model(cls, procedure: Any, n: int) -> Recipe:
        return cls()

    def totals(self, procedure: Any, model: Any) -> Totals:
        return single_step(model.group_law(), procedure)

    def loss(self, procedure: Any, model: Any) -> Array:
        groups = model.group_law()
        return groups.counts @ rates_at(groups, procedure, jnp.ones(1)).loss[0]


class Chain(Recipe):
    """For a step-up or step-down rule, under an iid prior or equal spikes."""

    sizes: Sizes = eqx.field(static=True)

    method: ClassVar[str] = "a Markov chain on the counts beyond each cutoff"
    share_error: ClassVar[float] = 0.0

    @classmethod
    def ladder(cls, model: Any, procedure: Any) -> Ladder:
        _require_positive_level(model, procedure)
        chain = cls(chain_sizes(model, procedure))
        return lambda *_: chain, ()

    @classmethod
    def if_quick(cls, model: Any, procedure: Any) -> Recipe | None:
        with suppress(InputError):  # a search soon makes spikes in a given order unequal
            if not model.is_shared() and (sizes := chain_sizes(model, procedure)).work <= _QUICK_CHAIN_WORK:
                return cls(sizes)
        return None

    def totals(self, procedure: Any, model: Any) -> Totals:
        return step_rule(model.group_law().merged(), procedure, self.sizes)

    def loss(self, procedure: Any, model: Any) -> Array:
        return self.totals(procedure, model).loss

    def loss_rounding(self, procedure: Any, model: Any) -> float:
        # The risk is the sum of the squared means less what rejections save.
        return ROUNDING * float(model.marginal()[1] @ within_reach(_means(model), procedure.sides) ** 2)


class Recursion(Recipe):
    """For a chain on wealth over n tests. The grid stands for the procedure after `certain` rejections."""

    grid: wealth_grid.WealthGrid
    n: int = eqx.field(static=True)
    certain: int = eqx.field(static=True, default=0)

    method: ClassVar[str] = "a backward recursion over a grid of wealths"

    @classmethod
    def ladder(cls, model: Any, procedure: Any) -> Ladder:
        """Tests at level 1 are taken apart. A one-sided risk jumps there, and no cubic may cross a jump."""
        n, means = int(model.n), _means(model)
        certain = int(wealth_grid.certain_tests(procedure, n))
        later = wealth_grid.after_rejections(procedure, certain)
        ends = wealth_grid.wealth_range(later, n - certain, np.abs(means).max())
        can_slip = procedure.sides == 1 and means.min() < 0 and n - certain > 1
        if can_slip and wealth_grid.returns_near_level_one(later, ends):
            raise InputError("There is no exact form for negative means as a level tends to 1; use simulate.")

        def on_grid(rule: Any, size: int) -> Recipe:
            grid = wealth_grid.make_grid(wealth_grid.after_rejections(rule, certain), ends, size)
            return cls(grid, n, certain)

        sizes = [size for size in wealth_grid.GRID_SIZES if size * n <= _MOST_NODE_STEPS]
        return on_grid, wealth_grid.grid_sizes(later, ends, sizes)

    @classmethod
    def for_any_model(cls, procedure: Any, n: int) -> Recipe:
        ends = wealth_grid.wealth_range(procedure, n)
        return cls(wealth_grid.make_grid(procedure, ends, wealth_grid.WORKING_SIZE), n)

    def totals(self, procedure: Any, model: Any) -> Totals:
        return stream_totals(self.grid, model.law_in_order(self.n), self.n, self.certain)

    def loss(self, procedure: Any, model: Any) -> Array:
        groups = model.law_in_order(self.n)
        if model.mean_law is MeanLaw.GROUPS and not self.certain:
            return stream_risk(self.grid, groups.atoms[:, 0])
        return stream_loss(self.grid, groups, self.n, self.certain)
