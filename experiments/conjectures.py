"""Numbers for the three conjectures that close Foster and Stine's slides."""

from itertools import product

import numpy as np

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import UNIVERSAL, Gallery, Point, joined, point

PAST_TIP = 0.1, 1  # oracle risks; nearer to the tip, the numerical error swamps the rise
TUNED = {"best geometric": jf.Geometric(0.001), "tuned free form": jf.FreeForm()}


def two_point_shortfall(found: jf.FeasibleSet, n: int, height_step: float) -> list[Point]:
    """The most risk that a two-point model has, over the most that any process has, at each oracle risk."""
    shares = np.geomspace(0.03 / n, 1, 25)
    oracle_risks = n * shares  # as no height is below 1
    tip = found.two_point_path(1, [0])
    upper_edge = np.vstack([tip, found.boundary[found.directions[:, 1] > 0][::-1]])
    ceiling = np.interp(oracle_risks, *upper_edge.T)
    heights = np.arange(1, 5.1, height_step)
    best = np.max([found.two_point_path(height, shares)[:, 1] for height in heights], axis=0)
    return [
        point(f"n = {n:,}", "two-point risk / boundary", ratio, **{"oracle risk": at})
        for at, ratio in zip(oracle_risks, best / ceiling, strict=True)
    ]


def edges_at(polygon: np.ndarray, x: float) -> np.ndarray:
    """The heights of a convex polygon's lower and upper edge."""
    sides = zip(polygon, np.roll(polygon, 1, axis=0), strict=True)
    return np.sort(
        [y0 + (y1 - y0) * (x - x0) / (x1 - x0) for (x0, y0), (x1, y1) in sides if (x0 < x) != (x1 < x)]
    )


def slopes_from_tip(found: jf.FeasibleSet, n: int, x: float) -> list[Point]:
    """Each edge's mean slope up to the oracle risk x. The edge lies between the set's two polygons."""
    tip = found.get("min_risk")
    heights = np.column_stack([edges_at(found.boundary, x), edges_at(found.outer, x)])
    return [
        point(edge, "mean slope from the tip", (ys.mean() - tip.estimate) / x, n=n)
        | {"low": (ys.min() - tip.high) / x, "high": (ys.max() - tip.low) / x, "oracle risk": x}
        for edge, ys in zip(("lower edge", "upper edge"), heights, strict=True)
    ]


def shape(n: int, height_step: float) -> tuple[list[Point], list[Point]]:
    found = jf.feasible_set(UNIVERSAL, n)
    return two_point_shortfall(found, n, height_step), joined(slopes_from_tip(found, n, x) for x in PAST_TIP)


def adaptive_inflation(label: str, n: int) -> Point:
    if label in TUNED:
        worst = jf.tune(jf.AlphaInvesting(TUNED[label], 0.5, 0.5), n)
    else:
        worst = jf.worst_case(UNIVERSAL, n, over="adaptive")
    return point(label, "adaptive inflation", worst.get("inflation"), n=n)


def cases(gallery: Gallery) -> list[Cases]:
    sizes = gallery.pick([10], [10, 100, 1000, 3000], [10, 100, 1000, 10_000, 100_000])
    tuned_sizes = gallery.pick([10], [100, 1000], [10, 100, 1000, 10_000])
    return [
        Cases(shape, product(sizes, [gallery.pick(2, 0.1, 0.05)]), cost=lambda n, _: 100 + n),
        *(
            Cases(adaptive_inflation, product([label], tuned_sizes), cost=lambda _, n: 1000 + n)
            for label in ("universal", *TUNED)
        ),
    ]


def draw(gallery: Gallery, shapes: list[tuple[list[Point], list[Point]]], *rules: list[Point]) -> None:
    shortfalls, slopes = map(joined, zip(*shapes, strict=True))
    title = f"Two-point models against {UNIVERSAL}"
    gallery.lines("two_point_gap", shortfalls, "oracle risk", title, log="x")
    gallery.lines(
        "tip", slopes, "n", "The feasible set's two edges at its tip", panels="oracle risk", log="x"
    )
    title = "The universal rule beside rules tuned to n, at w0 = omega = 0.5"
    gallery.lines("universality", joined(rules), "n", title, log="x")
