"""Numbers for the three conjectures that close Foster and Stine's slides."""

import numpy as np

import jaxfdr as jf
from experiments.common import UNIVERSAL, point


def two_point_shortfall(n, heights):
    """The most risk that a two-point model has, over the most that any process has, at each oracle risk."""
    found, shares = jf.feasible_set(UNIVERSAL, n), np.geomspace(0.03 / n, 1, 25)
    x, y = found.boundary[found.directions[:, 1] > 0].T
    tip = found.two_point_path(1, [0])[0]
    ceiling = np.interp(n * shares, [tip[0], *x[::-1]], [tip[1], *y[::-1]])
    best = np.max([found.two_point_path(height, shares)[:, 1] for height in heights], axis=0)
    ratios = zip(n * shares, best / ceiling, strict=True)
    return [
        point(f"n = {n:,}", "two-point risk / boundary", ratio, **{"oracle risk": at}) for at, ratio in ratios
    ]


def slope_at_tip(n, side):
    """The slope of the upper (1) or lower (-1) boundary as the oracle's risk passes 1e-4."""
    steeper, flatter = 200.0, -1.0
    for _ in range(12):
        middle = (steeper + flatter) / 2
        leaves_tip = jf.support(UNIVERSAL, n, (-middle, side)).get("oracle_risk").estimate > 1e-4
        steeper, flatter = (steeper, middle) if leaves_tip else (middle, flatter)
    low, high = sorted([side * steeper, side * flatter])
    return point("upper" if side > 0 else "lower", "slope at the tip", (low + high) / 2, n=n) | {
        "low": low,
        "high": high,
    }


def run(gallery):
    sizes = gallery.pick([10], [10, 100, 1000, 3000], [10, 100, 1000, 10_000, 100_000])
    heights = np.arange(1, 5.1, gallery.pick(2, 0.1, 0.05))
    shortfalls = [each for n in sizes for each in two_point_shortfall(n, heights)]
    gallery.lines(
        "two_point_gap", shortfalls, "oracle risk", f"Two-point models against {UNIVERSAL}", log="x"
    )
    slopes = [slope_at_tip(n, side) for n in sizes for side in (1, -1)]
    gallery.lines("tip", slopes, "n", "The feasible set's two edges at its tip", log="x")

    points = []
    for n in gallery.pick([10], [100, 1000], [10, 100, 1000, 10_000]):
        points.append(
            point(
                "universal", "adaptive inflation", jf.worst_case(UNIVERSAL, n, over="adaptive").rows[0], n=n
            )
        )
        for label, rule in (("best geometric", jf.Geometric(0.001)), ("tuned free form", jf.FreeForm())):
            points.append(
                point(label, "adaptive inflation", jf.tune(jf.AlphaInvesting(rule, 0.5, 0.5), n).rows[0], n=n)
            )
    gallery.lines(
        "universality",
        points,
        "n",
        "The universal rule beside rules tuned to n, at w0 = omega = 0.5",
        log="x",
    )
