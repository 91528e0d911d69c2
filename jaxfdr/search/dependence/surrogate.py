"""A smooth stand-in for the FDR of a step-up rule under `Groups`. It proposes models, and never scores them.

Let K be the number of rejections when one null's p-value is set to 0. That null is rejected just when it
reaches cutoff K, so the FDR is the sum over the nulls of E[P(it reaches cutoff K | factors) / K].
K is at least k if some rank from k on passes, and the likeliest such rank stands for them all.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.numerics import gaussian

#: The groups that come first are the null ones.
NULL_GROUPS = 2
NODES = 160
_RANKS = 80
_FACTOR_WIDTH = 1.6  # the tails of the factors matter most
_LARGEST_COUNT = 1e4  # a larger one is normal anyway, and is taken in coarser units to stay inside float32


class Ranks(NamedTuple):
    """Ranks from 1 to n, at first consecutive and then geometric, and the rule's cutoffs at them.

    A number of rejections from one rank up to the next is taken to be the one of `middles` between them.
    `blurs` is the relative variance of that rounding.
    """

    ranks: Any
    cutoffs: Any
    blurs: Any
    middles: Any
    middle_cutoffs: Any

    @staticmethod
    def of(procedure: Any, n: int) -> "Ranks":
        ranks = [1.0]
        for left in range(_RANKS - 1, 0, -1):
            ranks.append(max(ranks[-1] + 1, round(ranks[-1] * (n / ranks[-1]) ** (1 / left))))
        listed = np.minimum(ranks, n)
        gaps = np.diff(listed, append=n).clip(min=1)
        middles = np.sqrt(listed * (listed + gaps - 1))

        def cutoffs(at: np.ndarray) -> Array:
            levels = jnp.broadcast_to(procedure.level(jnp.asarray(at), jnp.asarray(float(n))), at.shape)
            return gaussian.cutoff(levels.clip(1e-30, 1), procedure.sides).clip(min=-40)

        fields = listed, cutoffs(listed), ((gaps - 1) / listed) ** 2 / 12, middles, cutoffs(middles)
        return Ranks(*(np.asarray(each, np.float32) for each in fields))


def factor_nodes(step: Any, is_used: Array) -> tuple[Array, Array]:
    """A lattice of values of two factors, and the weight of each.

    It shifts with every `step`, as an optimiser would otherwise hide a jump between two nodes.
    """
    strides, drifts = np.array([[1 / NODES], [5**0.5 / 2 - 0.5]]), np.array([[0.618034], [0.414214]])
    places = (strides * np.arange(NODES)[None] + (step * drifts % 1) * np.array([[1 / NODES], [1]])) % 1
    normals = gaussian.cutoff(places.clip(1e-6, 1 - 1e-6).astype(jnp.float32), sides=1)
    widths = jnp.where(is_used, _FACTOR_WIDTH, 1).astype(jnp.float32)[:, None]
    weights = jnp.exp(((1 - widths**2) * normals**2).sum(0) / 2)
    return widths * normals, weights / weights.sum()


def _passing_score(excess: Array, variance: Array) -> Array:
    """The normal score of the chance that a count reaches its aim, which its mean passes by `excess`.

    The count is taken for a shifted Poisson variable, whose tail Wilson and Hilferty's cube root gives.
    """
    shape = jnp.maximum(variance - excess, 1e-3)
    surplus = (jnp.minimum(excess, variance - 1e-3) / shape).clip(min=-1 + 1e-6)
    return 3 * jnp.sqrt(shape) * jnp.expm1(jnp.log1p(surplus) / 3) + 1 / (3 * jnp.sqrt(shape))


def smooth_fdr(sizes: Array, centres: Array, spreads: Array, ranks: Ranks, sides: int) -> Array:
    """The FDR at each node, where a test of group g is N(centres[g, node], spreads[g]²)."""

    def shares(cutoffs: Array, groups: slice) -> Any:
        """Shaped (ranks, groups, nodes)."""
        edges, scale = cutoffs[:, None, None], 1 / spreads[None, groups, None]
        signs = (1, -1)[:sides]
        return sum(gaussian.upper_tail((edges - sign * centres[None, groups]) * scale) for sign in signs)

    nulls = sizes[:NULL_GROUPS]
    others = sizes.at[:NULL_GROUPS].add(-nulls / nulls.sum().clip(min=1))[None, :, None]
    reached, rank = shares(ranks.cutoffs, slice(None)), ranks.ranks[:, None]
    unit = jnp.maximum(1, rank / _LARGEST_COUNT)
    excess = ((others * reached).sum(1) - (rank - 1)) / unit
    variance = (others * reached * (1 - reached)).sum(1) / unit**2 + ranks.blurs[:, None] * (rank / unit) ** 2
    passes = gaussian.upper_tail(-_passing_score(excess, variance + 1e-4)).at[0].set(1)
    false = (nulls[None, :, None] * shares(ranks.middle_cutoffs, slice(NULL_GROUPS))).sum(1)

    def add_rank(state: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
        later, total = state
        from_here = jnp.maximum(later, row[0])
        return (from_here, total + (from_here - later) * row[1]), None

    zeros = jnp.zeros_like(passes[0])
    return lax.scan(add_rank, (zeros, zeros), (passes, false / ranks.middles[:, None]), reverse=True)[0][1]
