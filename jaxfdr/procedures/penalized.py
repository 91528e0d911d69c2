"""Keep the k largest scores, where k minimises the residual sum of squares plus a penalty."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.spec import checked
from jaxfdr.numerics import gaussian
from jaxfdr.procedures.base import Form
from jaxfdr.procedures.batteries import FDRLevels
from jaxfdr.procedures.scores import Scores, signed_square
from jaxfdr.procedures.selectors import CutoffRule


class PenalizedRule(CutoffRule):
    """The penalty of size k is price(1, n) + ... + price(k, n). The price must not rise with k."""

    form: ClassVar = Form.PENALIZED
    sealed: ClassVar = {"level": "its price sets the levels, so change that"}

    @abstractmethod
    def price(self, k: Any, n: Any) -> Array:
        """The penalty that the k-th mean adds: the square of its cutoff."""

    def largest_size(self, n: Any) -> Any:
        """The most means that may be kept, or None for all."""
        return None

    def level(self, k: Any, n: Any) -> Any:
        cutoff = signed_root(self.price(k, n))
        return jnp.minimum(self.sides * gaussian.upper_tail(cutoff), 1)

    def cutoff_tables(self, n: Array, most: int) -> tuple[Array, Array]:
        """The cutoff and the total penalty at each size from 0."""
        prices = self.price(jnp.minimum(jnp.arange(1.0, most + 2), n), n)
        return jnp.append(jnp.inf, signed_root(prices)), jnp.append(0, jnp.cumsum(prices))

    def threshold(self, scores: Any, tables: tuple[Array, Array]) -> Array:
        """For scores whose values are known, and which so have `count_and_energy`."""
        cutoffs, penalties = tables
        largest = self.largest_size(scores.n)
        top = scores.most
        floor = jnp.asarray(-jnp.inf)
        if largest is not None:
            top = jnp.minimum(top, largest)
            floor = _admitting_at_most(scores, top, scores.from_z(_at(cutoffs, top)))

        def cutoff(k: Array) -> Array:
            return jnp.maximum(scores.from_z(_at(cutoffs, jnp.minimum(k, top))), floor)

        # The gain of a size is the energy of its scores less its penalty. The best size k has exactly
        # k scores past its cutoff, so walk down from the step-up size, past the sizes that cannot be it.
        highest = scores.until_still(lambda k: jnp.minimum(k, scores.count(cutoff(k))), top)
        strides = jnp.floor(3.0 ** jnp.arange(math.ceil(math.log(len(cutoffs), 3))))
        strides = strides.reshape(-1, *[1] * highest.ndim)

        def visit(walk: _Walk) -> _Walk:
            here = cutoff(walk.size)
            kept, energy = scores.count_and_energy(here)
            gain = energy - _at(penalties, kept)
            best_gain = jnp.maximum(gain, walk.best_gain)
            # Each score given up takes at least cutoff² of energy. That bounds the gain of a smaller
            # size, and the bound rises as the size falls: where it fails to win, so do all between.
            smaller = jnp.maximum(walk.size[None] - strides, 0)
            given_up = (kept[None] - smaller) * signed_square(_at(cutoffs, walk.size))[None]
            bound = energy[None] - given_up - _at(penalties, smaller)
            beaten = jnp.where(bound <= best_gain[None], smaller, walk.size).min(0)
            best = jnp.where(gain > walk.best_gain, here, walk.best)
            return _Walk(jnp.clip(beaten - 1, 0, kept), best, best_gain)

        none = jnp.zeros_like(highest)
        return lax.while_loop(
            lambda walk: jnp.any(walk.size > 0), visit, _Walk(highest, cutoff(none), none)
        ).best


def signed_root(price: Array) -> Array:
    """The cutoff at which a score just pays this price."""
    return jnp.copysign(jnp.sqrt(jnp.abs(price)), price)


def _at(table: Array, k: Array) -> Array:
    return table.at[k.astype(jnp.int32)].get(mode="clip")


class _Walk(NamedTuple):
    """The next size to try, and the threshold with the best gain so far."""

    size: Array
    best: Array
    best_gain: Array


class _Bracket(NamedTuple):
    low: Array
    high: Array
    count_low: Array
    count_high: Array
    open: Array


def _admitting_at_most(scores: Scores, size: Array, least: Array) -> Array:
    """The threshold, no lower than `least`, that admits the most scores without passing `size`."""

    def narrow(bracket: _Bracket) -> _Bracket:
        low, high, count_low, count_high, open_ = bracket
        share = jnp.clip((count_low - size) / (count_low - count_high + 1), 0.1, 0.9).astype(low.dtype)
        halfway = low + (high - low) / 2
        trial = jnp.where(jnp.isinf(high), low + (jnp.abs(low) + 0.5) / 2, low + (high - low) * share)
        trial = jnp.where((trial > low) & (trial < high), trial, halfway)
        count = scores.count(trial)
        open_ &= (trial > low) & (trial < high)
        up, down = open_ & (count > size), open_ & (count <= size)
        return _Bracket(
            jnp.where(up, trial, low),
            jnp.where(down, trial, high),
            jnp.where(up, count, count_low),
            jnp.where(down, count, count_high),
            open_ & (count != size),
        )

    count = scores.count(least)
    start = _Bracket(
        least, jnp.where(count > size, jnp.inf, least), count, jnp.zeros_like(count), count > size
    )
    return lax.while_loop(lambda bracket: jnp.any(bracket.open), narrow, start).high


class PenalizedFDR(FDRLevels, PenalizedRule):
    """A penalised rule in which keeping the k-th largest mean costs the square of BH's k-th z cutoff."""

    def price(self, k: Any, n: Any) -> Array:
        return signed_square(gaussian.cutoff(self.level(k, n), self.sides))


class FosterStine(PenalizedRule):
    """Foster and Stine's penalised rule: keeping the k-th largest mean costs 2 log(n / k)."""

    def price(self, k: Any, n: Any) -> Array:
        return 2 * jnp.log(n / k)


class TibshiraniKnight(PenalizedRule):
    """Tibshirani and Knight's penalised rule: keeping the k-th largest mean costs 4 log(n / k)."""

    def price(self, k: Any, n: Any) -> Array:
        return 4 * jnp.log(n / k)


class BirgeMassart(PenalizedRule):
    """The penalty 2 k log(n / k). It is 0 again at k = n, so k stops at `largest`, by default n / log n."""

    largest: int | None = checked(checks.optional, checks.whole, "[1, 1e15]", default=None, kw_only=True)

    def price(self, k: Any, n: Any) -> Array:
        return 2 * jnp.log(n / k) - 2 * (k - 1) * jnp.log1p(1 / jnp.maximum(k - 1, 1))

    def largest_size(self, n: Any) -> Any:
        return jnp.minimum(n, jnp.floor(n / jnp.log(n)) if self.largest is None else self.largest)
