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


class Rates(NamedTuple):
    """Expectations for one test: of rejecting, of not, of rejecting a null, and the loss in each case."""

    power: Array
    miss: Array
    false: Array
    kept_loss: Array
    missed_loss: Array


class Groups(NamedTuple):
    """`counts[g]` tests draw their mean, in units of sigma, from `atoms[g]` with `weights[g]`."""

    counts: Array
    atoms: Array
    weights: Array

    @staticmethod
    def of(model: Model) -> "Groups":
        if isinstance(model, IIDModel):
            counts, (atoms, weights) = jnp.array([model.n]), (part[None] for part in model.law())
        elif isinstance(model, Spikes):
            counts, atoms = jnp.array([model.count, model.n - model.count]), jnp.array([[model.height], [0]])
            weights = jnp.ones_like(atoms)
        else:
            assert isinstance(model, Means)
            counts, atoms, weights = (
                jnp.ones(model.n),
                jnp.asarray(model.values)[:, None],
                jnp.ones((model.n, 1)),
            )
        return Groups(counts.astype(float), atoms / model.sigma, weights)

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
    """Nodes x and weights w with Σ w exp(-x R) = 1 / R for 1 <= R <= n, to a relative 2e-6 or better.

    That takes 72 nodes for n up to 1e5, and 128 up to 1e15.

    It turns E[V / R] into expectations of V exp(-x R), which multiply out test by test.
    """
    logs = jnp.linspace(np.log(1e-8) - jnp.log(n), np.log(20), nodes)
    return jnp.exp(logs), jnp.exp(logs) * (logs[1] - logs[0])
