"""The three ways to work out a procedure's outcomes. A recipe fixes every shape, for `jit`."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxfdr.analytic.batteries import single_step, single_step_loss
from jaxfdr.analytic.chains import Sizes, step_rule
from jaxfdr.analytic.groups import Groups, Totals
from jaxfdr.analytic.stream_means import stream_risk
from jaxfdr.analytic.streams import stream_loss, stream_totals
from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes


class Recipe(eqx.Module):
    """Losses are in units of sigma."""

    @abc.abstractmethod
    def totals(self, procedure: Any, model: Model) -> Totals:
        """Every outcome."""

    @abc.abstractmethod
    def loss(self, procedure: Any, groups: Groups) -> Array:
        """The risk alone, which costs far less."""

    def loss_of_means(self, procedure: Any, means: Array) -> Array:
        """The same under fixed means."""
        return self.loss(procedure, Groups.of_means(means))


class ClosedForm(Recipe):
    """For a single-step rule."""

    def totals(self, procedure: Any, model: Model) -> Totals:
        return single_step(Groups.of(model), procedure)

    def loss(self, procedure: Any, groups: Groups) -> Array:
        return single_step_loss(groups, procedure)


class Chain(Recipe):
    """For a step-up or step-down rule, under an iid prior or equal spikes."""

    sizes: Sizes = eqx.field(static=True)

    def totals(self, procedure: Any, model: Model) -> Totals:
        return step_rule(Groups.unordered(model), procedure, self.sizes)

    def loss(self, procedure: Any, groups: Groups) -> Array:
        return step_rule(groups, procedure, self.sizes).loss


class Recursion(Recipe):
    """For alpha-investing over n tests. The grid stands for the procedure after `certain` rejections."""

    grid: WealthGrid
    n: int = eqx.field(static=True)
    certain: int = eqx.field(static=True, default=0)

    def totals(self, procedure: Any, model: Model) -> Totals:
        groups = Groups.of_means(self._in_order(model)) if isinstance(model, Spikes) else Groups.of(model)
        return stream_totals(self.grid, groups, self.n, self.certain)

    def loss(self, procedure: Any, groups: Groups) -> Array:
        return stream_loss(self.grid, groups, self.n, self.certain)

    def loss_of_means(self, procedure: Any, means: Array) -> Array:
        return super().loss_of_means(procedure, means) if self.certain else stream_risk(self.grid, means)

    def _in_order(self, model: Spikes) -> Array:
        tests = jnp.arange(self.n)
        # Spikes placed at random have an exact form only if they fill no test or every test.
        spikes = model.is_spike(tests) if model.is_shared() else tests < model.count
        return jnp.where(spikes, model.height / model.sigma, 0)


@jax.jit
def model_loss(recipe: Recipe, procedure: Any, model: Model) -> Array:
    """The risk under a model. A `Chain` cannot take `Means`, nor a `Recursion` `Spikes`."""
    if isinstance(model, Means):
        return recipe.loss_of_means(procedure, jnp.asarray(model.values) / model.sigma)
    return recipe.loss(procedure, Groups.of(model))
