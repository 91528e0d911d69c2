"""What a rule does to each group of tests, and the closed forms of a single-step rule."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.analytic.groups import Groups, Rates, Totals, reciprocal_rule
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.batteries import SoftThreshold
from jaxfdr.procedures.selectors import CutoffRule

_RECIPROCAL_NODES = 128


def has_known_risk(procedure: Procedure) -> bool:
    """Whether its estimates are hard or soft thresholding, the two whose risk has a closed form."""
    return type(procedure).shrinkage in (Procedure.shrinkage, SoftThreshold.shrinkage)


def rates_at(groups: Groups, rule: CutoffRule, ranks: Array) -> Rates:
    """The rates at the cutoff of each rank, shaped (ranks, groups)."""
    n = groups.counts.sum()
    levels = jnp.broadcast_to(rule.level(jnp.minimum(ranks, n), n), ranks.shape)
    cutoffs = gaussian.finite_cutoff(jnp.maximum(levels, gaussian.SMALLEST_LEVEL), rule.sides)
    return groups.rates(cutoffs, rule.sides, rule.shrinkage(jnp.ones(())))


def log_complement(chance: Array) -> Array:
    """log(1 - chance), held finite so that a count of 0 times it is 0."""
    return jnp.log1p(-jnp.clip(chance, 0, 1 - 2.0**-53))


def single_step_loss(groups: Groups, rule: CutoffRule) -> Array:
    """The risk alone."""
    return groups.counts @ rates_at(groups, rule, jnp.ones(1)).loss[0]


def single_step(groups: Groups, rule: CutoffRule) -> Totals:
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
