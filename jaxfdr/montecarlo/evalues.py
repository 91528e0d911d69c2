"""Gives a rule on e-values the model's own e-values, or else its likelihood ratios."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfdr.montecarlo.tally import Tile
from jaxfdr.numerics.gaussian import SMALLEST_LEVEL


def as_pvalues(evalues: Array) -> Array:
    """min(1, 1/e), held above 0 as every simulated p-value is."""
    return jnp.maximum(1 / jnp.maximum(evalues, 1), SMALLEST_LEVEL)


def stream_and_pvalues(stream: Any, tile: Tile, pvalues: Array) -> tuple[Any, Array]:
    """The stream to run on a tile, and its p-values.

    To turn a tile into e-values takes half as long as to turn each bound on them into a level.
    """
    on_evalues = stream.for_evalues()
    if on_evalues is None:
        return stream, pvalues
    if tile.evalues is not None:
        return on_evalues, as_pvalues(tile.evalues)
    reciprocals = stream.reciprocal_ratios(tile.z)
    return (
        (stream, pvalues) if reciprocals is None else (on_evalues, jnp.maximum(reciprocals, SMALLEST_LEVEL))
    )
