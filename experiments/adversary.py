"""The largest FDR of BH that common factors can cause, against the number of tests."""

import math
from itertools import product

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import Gallery, Point, point

Q = 0.05
QUICK = [30, 100, 300, 1000, 1e4, 1e6, 1e9, 1e12, 1e15]


def worst_fdr(n: float, sides: int) -> Point:
    worst = jf.worst_case(jf.BH(Q, sides=sides), n, objective="fdr", dependence="factor", starts=1)
    label = "one-sided BH" if sides == 1 else "two-sided BH"
    return point(label, "FDR / q", worst.rows[0], Q, n=n) | {"model": repr(worst.model)}


def cases(gallery: Gallery) -> list[Cases]:
    sizes = gallery.pick([], QUICK, sorted({*QUICK, 10, 3000, *(10.0**k for k in range(5, 15))}))
    return [Cases(worst_fdr, product(sizes, (1, 2)), cost=lambda n, _: 15 + math.log(n))]


def draw(gallery: Gallery, points: list[Point]) -> None:
    if points:  # a search has no smoke size, and the tests run one
        title = f"The worst FDR found for BH(q={Q}) under common factors"
        gallery.lines("adversary", points, "n", title, log="x")
