"""A model as groups of tests whose means are iid within the group, and what a test does to each group."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core.metrics import Scoring, is_null
from jaxfdr.numerics import gaussian

#: A mean far above any cutoff: it is always rejected, at risk 1.
FAR = 50.0
MOST_COUNTED_GROUPS, MOST_COUNTED_FACTORS = 64, 8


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


class CountLaw(NamedTuple):
    """Groups of tests that are iid given some N(0, 1) factors, on which each group has a row of `loadings`.

    Means are in units of sigma. If they are `iid`, the sizes are the expectations of a multinomial.
    With a finite `df`, each test is a t-test, and its mean is the noncentrality.
    """

    sizes: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    iid: bool = False
    df: float = math.inf

    @staticmethod
    def of(
        sizes: np.ndarray, means: np.ndarray, loadings: np.ndarray, iid: bool = False
    ) -> "CountLaw | None":
        """Joins like groups, and drops empty groups and idle factors. None if too many are left to count."""
        if len(np.unique(means[:4096][sizes[:4096] > 0])) > MOST_COUNTED_GROUPS:  # spares a long sort
            return None
        if len(loadings) == 1:
            means, group = np.unique(means, return_inverse=True)
            sizes = np.bincount(group, sizes)
        table = np.column_stack([means, np.broadcast_to(loadings, (len(means), loadings.shape[1]))])
        rows, group = np.unique(table[sizes > 0], axis=0, return_inverse=True)
        factors = rows[:, 1:][:, rows[:, 1:].any(0)]
        if len(rows) > MOST_COUNTED_GROUPS or factors.shape[1] > MOST_COUNTED_FACTORS:
            return None
        return CountLaw(np.bincount(group.ravel(), sizes[sizes > 0]), rows[:, 0], factors, iid)


class GroupLaw(NamedTuple):
    """`counts[g]` tests draw their mean, in units of sigma, from `atoms[g]` with `weights[g]`.

    With `loadings`, it is their law given that one common factor has the value `factor`.
    """

    counts: Array
    atoms: Array
    weights: Array
    loadings: Any = None
    factor: Any = None

    def merged(self) -> "GroupLaw":
        """At most two groups, if the tests are of at most two kinds. The largest mean comes first."""
        if len(self.counts) <= 2:
            return self
        traits = self.atoms if self.loadings is None else jnp.column_stack([self.atoms, self.loadings])
        leader = jnp.argmax(jnp.where(self.counts > 0, jnp.abs(self.atoms[:, 0]), -1))
        is_like = (traits == traits[leader][None]).all(1)
        members = jnp.stack([is_like, ~is_like]) * self.counts[None]
        # By symmetry, each test gets its share of the gradient of its kind's mean.
        kinds = members @ traits / jnp.maximum(members.sum(1, keepdims=True), 1)
        loadings = None if self.loadings is None else kinds[:, 1]
        return GroupLaw(members.sum(1), kinds[:, :1], jnp.ones((2, 1)), loadings, self.factor)

    @staticmethod
    def of_spikes(n: Any, count: Any, height: Any) -> "GroupLaw":
        return GroupLaw(jnp.array([count, n - count], float), jnp.array([[height], [0]]), jnp.ones((2, 1)))

    @staticmethod
    def of_means(means: Array) -> "GroupLaw":
        return GroupLaw(jnp.ones(len(means)), means[:, None], jnp.ones((len(means), 1)))

    @property
    def energies(self) -> Array:
        """The expected squared mean in each group, which is the loss of a test that never rejects."""
        return (self.weights * self.atoms**2).sum(1)

    def rates(self, cutoffs: Array, sides: int, shrink: Any = 0) -> Rates:
        """Each field is shaped (cutoffs, groups)."""
        terms = self._test_terms(cutoffs[:, None, None], sides, shrink)
        false = jnp.where(is_null(self.atoms, sides), terms.power, 0)
        parts = terms.power, terms.miss, false, terms.kept, self.atoms[None] ** 2 * terms.miss
        return Rates(*((self.weights[None] * part).sum(-1) for part in parts))

    def _test_terms(self, cutoffs: Array, sides: int, shrink: Any) -> gaussian.TestTerms:
        if self.loadings is None:
            return gaussian.test_terms(self.atoms, cutoffs, sides, shrink)
        shift, spread = (part[None, :, None] for part in (self.loadings * self.factor, 1 - self.loadings**2))
        centre, spread = self.atoms[None] + shift, jnp.sqrt(spread)

        def kept(sign: int) -> Array:
            """E[squared error; a rejection on this side], where the error includes the factor's shift."""
            bias, gap = sign * shift - shrink, (cutoffs - sign * centre) / spread
            edge = spread * (2 * bias + spread * gap) * gaussian.density(gap)
            return edge + (bias**2 + spread**2) * gaussian.upper_tail(gap)

        terms = gaussian.test_terms(centre / spread, cutoffs / spread, sides)
        return terms._replace(kept=kept(1) + kept(-1) if sides == 2 else kept(1))

    def total(self, per_atom: Array) -> Array:
        """The expected sum of a function of the mean over all tests."""
        return self.counts @ (self.weights * per_atom).sum(-1)

    def model_outcomes(self, scoring: Scoring, sides: int) -> dict[str, Array]:
        """The fields of `Outcome` that no decision affects."""
        oracle_loss = self.total(scoring.oracle_loss_of(self.atoms))
        return {"oracle_loss": oracle_loss, "non_nulls": self.total(~is_null(self.atoms, sides))}
