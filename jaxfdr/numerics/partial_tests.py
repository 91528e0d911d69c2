"""The test of one more column in a least-squares fit. Selection on data and in simulation share it."""

from typing import Any

from jaxfdr.numerics import gaussian

#: A column is collinear, or a fit perfect, when this share of its sum of squares is all that is left.
NOTHING_LEFT = 1e-22


def partial_pvalue(
    effect: Any, residual_squares: Any, freedom: Any, sigma: Any, sides: int, beta: Any
) -> Any:
    """The p-value of `effect`: the residual's inner product with the column's new part, at length 1.

    `freedom` is that of the larger model. A known `sigma` gives a z-test, and None the t-test, for which
    `beta` is SciPy's or JAX's incomplete beta function.
    """
    xp = effect.__array_namespace__()
    if sigma is not None:
        return xp.asarray(gaussian.pvalue(effect / sigma, sides))
    two_sided = beta(freedom / 2, 0.5, xp.clip(1 - effect * effect / residual_squares, 0, 1))
    return two_sided if sides == 2 else xp.where(effect > 0, two_sided / 2, 1 - two_sided / 2)
