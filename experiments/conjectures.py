"""Numbers for the three conjectures that close Foster and Stine's slides."""

from itertools import product

import numpy as np

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import UNIVERSAL, Gallery, Point, joined, point

PAST_TIP = 1e-4  # an oracle's risk
TUNED = {"best geometric": jf.Geometric(0.001), "tuned free form": jf.FreeForm()}


def two_point_shortfall(n: int, height_step: float) -> list[Point]:
    """The most risk that a two-point model has, over the most that any process has, at each oracle risk."""
    found = jf.feasible_set(UNIVERSAL, n)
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


def slope_at_tip(n: int, side: int) -> Point:
    """The slope of the upper (1) or lower (-1) boundary as the oracle's risk passes `PAST_TIP`."""
    # Bisection: a line that is steeper than the edge touches the set at its tip alone.
    steeper, flatter = 200.0, -1.0
    for _ in range(12):
        middle = (steeper + flatter) / 2
        leaves_tip = jf.support(UNIVERSAL, n, (-middle, side)).get("oracle_risk").estimate > PAST_TIP
        steeper, flatter = (steeper, middle) if leaves_tip else (middle, flatter)
    low, high = sorted([side * steeper, side * flatter])
    slope = point("upper" if side > 0 else "lower", "slope at the tip", (low + high) / 2, n=n)
    return slope | {"low": low, "high": high}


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
        Cases(two_point_shortfall, product(sizes, [gallery.pick(2, 0.1, 0.05)]), cost=lambda n, _: 100 + n),
        Cases(slope_at_tip, product(sizes, (1, -1)), cost=lambda n, _: 100 + n),
        *(
            Cases(adaptive_inflation, product([label], tuned_sizes), cost=lambda _, n: 100 + n)
            for label in ("universal", *TUNED)
        ),
    ]


def draw(gallery: Gallery, shortfalls: list[list[Point]], slopes: list[Point], *rules: list[Point]) -> None:
    title = f"Two-point models against {UNIVERSAL}"
    gallery.lines("two_point_gap", joined(shortfalls), "oracle risk", title, log="x")
    gallery.lines("tip", slopes, "n", "The feasible set's two edges at its tip", log="x")
    title = "The universal rule beside rules tuned to n, at w0 = omega = 0.5"
    gallery.lines("universality", joined(rules), "n", title, log="x")
