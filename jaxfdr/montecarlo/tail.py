"""The tail path: draws the signals, and only those nulls whose p-value is small enough to matter.

With E_i exponential, the m-th smallest of N uniforms is 1 - exp(-sum over i < m of E_i / (N - i)).
So the nulls come smallest first, and a replicate costs about signals + rejections whatever n is.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr import gaussian
from jaxfdr.draws import Draws
from jaxfdr.elementary import polynomial_fit
from jaxfdr.models.base import Model
from jaxfdr.montecarlo.dense import ModelRun
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.sheet import Sheet
from jaxfdr.montecarlo.tally import make_tile
from jaxfdr.runtime import computed_once

NULL_PART, COUNT_PART = 2, 3

_log_ratio = polynomial_fit(lambda u: -np.log1p(-u) / u, 0, 0.25, degree=6)


class Tail(NamedTuple):
    """What to draw: see `tail_bound.plan_tail`.

    A replicate has `fewest` signals, plus the index at which a uniform falls in `count_cdf` if there is
    one. Every null whose two-sided p-value is at most `depth` is drawn.
    """

    fewest: Any
    count_cdf: Any
    depth: Any


def fill_tail(source: Model, tail: Tail, draws: Draws, sheet: Sheet, layout: Layout) -> Sheet:
    """Fills the sheet with the leading means of `source`, and then with nulls."""
    rows, signals = draws.rows, jnp.asarray(tail.fewest)[None]
    if tail.count_cdf is not None:
        uniform = draws.part(COUNT_PART).at(0, 1).uniform()[0]
        signals = signals + jnp.searchsorted(tail.count_cdf, uniform).astype(jnp.int64)

    def add_signals(index: Array, carry: tuple[ModelRun, Sheet]) -> tuple[ModelRun, Sheet]:
        tile, run = carry[0].next_tile(source, draws.at(index * rows, rows), signals)
        return run, carry[1].appended(tile)

    start = (ModelRun.start(source, draws), sheet)
    _, sheet = lax.fori_loop(0, layout.test_tiles(signals.max()), add_signals, start)
    return _add_nulls(source.n - signals, tail.depth, draws.part(NULL_PART), sheet, layout)


def _exponential(uniform: Array) -> Array:
    """-log(1 - uniform), at full relative precision and half the cost of XLA's log1p."""
    return jnp.where(uniform < 0.25, uniform * _log_ratio(uniform), -jnp.log(1 - uniform))


def _add_nulls(nulls: Array, depth: Array, draws: Draws, sheet: Sheet, layout: Layout) -> Sheet:
    enough = -jnp.log1p(-depth)

    def unfinished(carry: tuple[Array, Array, Sheet]) -> Array:
        drawn, total, sheet = carry
        return jnp.any((total <= enough) & (drawn < nulls)) & (sheet.used < len(sheet.tiles.mean))

    def add_tile(carry: tuple[Array, Array, Sheet]) -> tuple[Array, Array, Sheet]:
        drawn, total, sheet = carry
        here = draws.at(drawn, draws.rows)
        uniform, left = here.signed_uniform(), nulls - here.positions
        gaps = _exponential(jnp.abs(uniform)) / jnp.maximum(left, 1).astype(jnp.float32)

        def accumulate(total: Array, gap: Array) -> tuple[Array, Array]:
            total = total + gap.astype(jnp.float64)
            return total, total.astype(jnp.float32)

        total, totals = here.scan(accumulate, total, gaps)
        size = gaussian.fast_cutoff(computed_once(-jnp.expm1(-totals)), sides=2)
        tile = make_tile(jnp.zeros(()), jnp.where(uniform > 0, size, -size), left > 0)
        return drawn + draws.rows, total, sheet.appended(tile)

    start = jnp.int64(0), jnp.zeros(draws.lanes), sheet
    if layout.tiles:
        return lax.fori_loop(0, layout.tiles.tail_nulls, lambda _, carry: add_tile(carry), start)[2]
    return lax.while_loop(unfinished, add_tile, start)[2]
