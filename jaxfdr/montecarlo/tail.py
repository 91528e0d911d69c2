"""The tail path: draws the signals, and only those nulls whose p-value is small enough to matter.

With E_i exponential, the m-th smallest of N uniforms is 1 - exp(-sum over i < m of E_i / (N - i)).
So the nulls come smallest first, and a replicate costs about signals + rejections whatever n is.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.models.evidence import EvidenceModel
from jaxfdr.montecarlo.dense import ModelRun
from jaxfdr.montecarlo.layout import Layout
from jaxfdr.montecarlo.stored import StoredTests
from jaxfdr.montecarlo.tail_sizes import Count
from jaxfdr.montecarlo.tally import Tile
from jaxfdr.numerics import gaussian
from jaxfdr.numerics.draws import COUNT_PART, NULL_PART, Draws
from jaxfdr.numerics.elementary import polynomial_fit, quick_log
from jaxfdr.numerics.fusion import computed_once

_log_ratio = polynomial_fit(lambda u: -np.log1p(-u) / u, 0, 0.25, degree=6)


class Tail(NamedTuple):
    """What to draw: the `signals`, and every null whose two-sided p-value is at most `depth`.

    A procedure may also count the p-values up to `ceiling`. Then `nulls` is how many nulls lie there,
    and given that number they are uniform below the ceiling.
    """

    signals: Count
    depth: Any
    nulls: Count | None = None
    ceiling: Any = 1.0


def fill_tail(
    source: EvidenceModel, tail: Tail, draws: Draws, stored: StoredTests, layout: Layout
) -> StoredTests:
    """Stores the leading means of `source`, and then nulls."""
    signals = tail.signals.draw(draws.part(COUNT_PART))

    def add_signals(index: Array, carry: tuple[ModelRun, StoredTests]) -> tuple[ModelRun, StoredTests]:
        run, stored = carry
        tile, run = run.next_tile(source, draws.at(index * draws.rows, draws.rows), signals)
        return run, stored.appended(tile)

    start = ModelRun.start(source, draws), stored
    _, stored = lax.fori_loop(0, layout.test_tiles(signals.max()), add_signals, start)
    # A random count of nulls comes only with a fixed count of signals, so the two never share a draw.
    nulls = source.n - signals if tail.nulls is None else tail.nulls.draw(draws.part(COUNT_PART))
    end = _add_nulls(nulls, tail, draws.part(NULL_PART), stored, layout)
    return dataclasses.replace(
        end.stored, undrawn=jnp.broadcast_to(jnp.maximum(nulls - end.drawn, 0), draws.lanes)
    )


class _Descent(NamedTuple):
    """After `drawn` nulls, `total` is the sum that gives the last one's p-value."""

    drawn: Array
    total: Array
    stored: StoredTests


def _exponential(uniform: Array) -> Array:
    """-log(1 - uniform), at full relative precision and half the cost of XLA's log1p."""
    return jnp.where(uniform < 0.25, uniform * _log_ratio(uniform), -quick_log(1 - uniform))


def _add_nulls(nulls: Array, tail: Tail, draws: Draws, stored: StoredTests, layout: Layout) -> _Descent:
    enough = -jnp.log1p(-tail.depth / tail.ceiling)

    def unfinished(descent: _Descent) -> Array:
        has_room = descent.stored.used < layout.stored_tiles
        return jnp.any((descent.total <= enough) & (descent.drawn < nulls)) & has_room

    def accumulate(total: Array, gap: Array) -> tuple[Array, Array]:
        total = total + gap.astype(jnp.float64)
        return total, total.astype(jnp.float32)

    def add_tile(descent: _Descent) -> _Descent:
        here = draws.at(descent.drawn, draws.rows)
        uniform = here.signed_uniform()
        left = nulls[None] - here.positions
        gaps = _exponential(jnp.abs(uniform)) / jnp.maximum(left, 1).astype(jnp.float32)
        total, totals = here.scan(accumulate, descent.total, gaps)
        pvalues = computed_once(-jnp.expm1(-totals) * jnp.float32(tail.ceiling))
        size = gaussian.fast_cutoff(pvalues, sides=2)
        noise = jnp.where(left > 0, jnp.where(uniform > 0, size, -size), jnp.nan)
        zero = jnp.zeros((), jnp.float32)
        tile = Tile(zero, None, noise) if stored.tiles.errors is None else Tile(zero, noise)
        return _Descent(descent.drawn + draws.rows, total, descent.stored.appended(tile))

    start = _Descent(jnp.int64(0), jnp.zeros(draws.lanes), stored)
    if layout.tiles:
        return lax.fori_loop(0, layout.tiles.tail_nulls, lambda _, descent: add_tile(descent), start)
    return lax.while_loop(unfinished, add_tile, start)
