"""A model as groups of tests whose means are iid within the group, and what a test does to each group."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import gaussian
from jaxfdr.metrics import Scoring, is_null
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.priors import IIDModel

#: A mean far above any cutoff: it is always rejected, at risk 1.
FAR = 50.0
#: The relative error of `reciprocal_rule`.
RECIPROCAL_ERROR = 2e-6


class Totals(NamedTuple):
    """The expected outcomes that depend on the decisions."""

    loss: Array
    rejections: Array
    false_rejections: Array
    false_share: Array
    any_false: Array


class Rates(NamedTuple):
    """Expectations for one test: of rejecting, of not, of rejecting a null, and the loss in each case."""

    power: Array
    miss: Array
    false: Array
    kept_loss: Array
    missed_loss: Array

    @property
    def loss(self) -> Array:
        return self.kept_loss + self.missed_loss


class Groups(NamedTuple):
    """`counts[g]` tests draw their mean, in units of sigma, from `atoms[g]` with `weights[g]`."""

    counts: Array
    atoms: Array
    weights: Array

    @staticmethod
    def of(model: Model) -> "Groups":
        if isinstance(model, IIDModel):
            atoms, weights = model.law()
            return Groups.of_prior(model.n, atoms / model.sigma, weights)
        if isinstance(model, Spikes):
            return Groups.of_spikes(model.n, model.count, model.height / model.sigma)
        assert isinstance(model, Means)
        return Groups.of_means(jnp.asarray(model.values) / model.sigma)

    @staticmethod
    def unordered(model: Model) -> "Groups":
        """At most two groups, for a model whose fixed means are equal where they are not 0."""
        if not isinstance(model, Means):
            return Groups.of(model)
        # By symmetry, each spike gets its share of the gradient of their one height.
        count = jnp.count_nonzero(model.values)
        height = jnp.where(model.values != 0, model.values, 0).sum() / jnp.maximum(count, 1)
        return Groups.of_spikes(model.n, count, height / model.sigma)

    @staticmethod
    def of_prior(n: Any, atoms: Array, weights: Array) -> "Groups":
        return Groups(jnp.array([n], float), atoms[None], weights[None])

    @staticmethod
    def of_spikes(n: Any, count: Any, height: Any) -> "Groups":
        return Groups(jnp.array([count, n - count], float), jnp.array([[height], [0]]), jnp.ones((2, 1)))

    @staticmethod
    def of_means(means: Array) -> "Groups":
        return Groups(jnp.ones(len(means)), means[:, None], jnp.ones((len(means), 1)))

    @property
    def energies(self) -> Array:
        """The expected squared mean in each group, which is the loss of a test that never rejects."""
        return (self.weights * self.atoms**2).sum(1)

    def rates(self, cutoffs: Array, sides: int, shrink: Any = 0) -> Rates:
        """Each field is shaped (cutoffs, groups)."""
        terms = gaussian.test_terms(self.atoms, cutoffs[:, None, None], sides, shrink)
        false = jnp.where(is_null(self.atoms, sides), terms.power, 0)
        parts = terms.power, terms.miss, false, terms.kept, self.atoms**2 * terms.miss
        return Rates(*((self.weights * part).sum(-1) for part in parts))

    def total(self, per_atom: Array) -> Array:
        """The expected sum of a function of the mean over all tests."""
        return self.counts @ (self.weights * per_atom).sum(-1)

    def model_outcomes(self, scoring: Scoring, sides: int) -> dict[str, Array]:
        """The fields of `Outcome` that no decision affects."""
        oracle_loss = self.total(scoring.oracle_loss_of(self.atoms))
        return {"oracle_loss": oracle_loss, "non_nulls": self.total(~is_null(self.atoms, sides))}


def reciprocal_rule(n: Array, nodes: int) -> tuple[Array, Array]:
    """Nodes x and weights w with Σ w exp(-x R) = 1 / R for 1 <= R <= n, to within `RECIPROCAL_ERROR`.

    That takes 72 nodes for n up to 1e5, and 128 up to 1e15. It turns E[V / R] into expectations of
    V exp(-x R), which multiply out test by test.
    """
    # The trapezoid rule in log x for ∫ exp(-x R) dx. Its two ends each leave out at most a share of 1e-8.
    logs = jnp.linspace(np.log(1e-8) - jnp.log(n), np.log(20), nodes)
    return jnp.exp(logs), jnp.exp(logs) * (logs[1] - logs[0])
