"""What a rule does to each group of tests, and the closed forms of a single-step rule."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.models.groups import GroupLaw, Rates
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.kernels import one_kernel
from jaxfdr.procedures.selectors import CutoffRule

#: The relative error of `reciprocal_rule`.
RECIPROCAL_ERROR = 2e-6
_RECIPROCAL_NODES = 128


class Totals(NamedTuple):
    """The expected outcomes that depend on the decisions."""

    loss: Array
    rejections: Array
    false_rejections: Array
    false_share: Array
    any_false: Array


def reciprocal_rule(n: Array, nodes: int) -> tuple[Array, Array]:
    """Nodes x and weights w with Σ w exp(-x R) = 1 / R for 1 <= R <= n, to within `RECIPROCAL_ERROR`.

    That takes 72 nodes for n up to 1e5, and 128 up to 1e15. It turns E[V / R] into expectations of
    V exp(-x R), which multiply out test by test.
    """
    # The trapezoid rule in log x for ∫ exp(-x R) dx. Its two ends each leave out at most a share of 1e-8.
    logs = jnp.linspace(np.log(1e-8) - jnp.log(n), np.log(20), nodes)
    return jnp.exp(logs), jnp.exp(logs) * (logs[1] - logs[0])


def rates_at(groups: GroupLaw, rule: CutoffRule, ranks: Array) -> Rates:
    """The rates at the cutoff of each rank, shaped (ranks, groups)."""
    n = groups.counts.sum()
    levels = jnp.broadcast_to(rule.level(jnp.minimum(ranks, n), n), ranks.shape)

    def rates(groups: GroupLaw, levels: Array, shrinkage: Array) -> Rates:
        cutoffs = gaussian.finite_cutoff(jnp.maximum(levels, gaussian.SMALLEST_LEVEL), rule.sides)
        return groups.rates(cutoffs, rule.sides, shrinkage)

    sums_atoms = groups.atoms.shape[1] > 1
    return (rates if sums_atoms else one_kernel(rates))(groups, levels, rule.shrinkage(jnp.ones(())))


def log_complement(chance: Array) -> Array:
    """log(1 - chance), held finite so that a count of 0 times it is 0."""
    return jnp.log1p(-jnp.clip(chance, 0, 1 - 2.0**-53))


def single_step(groups: GroupLaw, rule: CutoffRule) -> Totals:
    """Every outcome, for any number of groups."""
    rates = Rates(*(field[0] for field in rates_at(groups, rule, jnp.ones(1))))
    counts = groups.counts

    def weighted_false(x: Array) -> Array:
        """E[V exp(-x R)]: one null is rejected, and each other test gives a factor E exp(-x [it rejects])."""
        logs = log_complement(-rates.power * jnp.expm1(-x))
        return (counts * rates.false) @ jnp.exp(counts @ logs - logs - x)

    nodes, weights = reciprocal_rule(counts.sum(), _RECIPROCAL_NODES)
    return Totals(
        loss=counts @ rates.loss,
        rejections=counts @ rates.power,
        false_rejections=counts @ rates.false,
        false_share=lax.map(weighted_false, nodes) @ weights,
        any_false=-jnp.expm1(counts @ log_complement(rates.false)),
    )
