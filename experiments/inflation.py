"""The worst inflation against n, for three adversaries, and for BH beside alpha-investing."""

import math
from itertools import product

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import UNIVERSAL, Gallery, Point, joined, point

SEARCHES = {
    "universal, adaptive": (UNIVERSAL, "adaptive"),
    "universal, fixed means": (UNIVERSAL, "means"),
    "universal, iid prior": (UNIVERSAL, "prior"),
    "BH(q=0.1), fixed means": (jf.BH(0.1), "means"),
    "BH(q=0.1), iid prior": (jf.BH(0.1), "prior"),
}


def worst_inflation(label: str, n: int, starts: int) -> Point:
    procedure, over = SEARCHES[label]
    return point(
        label, "inflation", jf.worst_case(procedure, n, over=over, starts=starts).get("inflation"), n=n
    )


def cost(label: str, n: int, _: int) -> float:
    """A stream is followed test by test, while a search for BH takes about as long at any n."""
    return 1500 + n if SEARCHES[label][0] is UNIVERSAL else 1


def sizes(gallery: Gallery) -> list[int]:
    return gallery.pick([10], [10, 100, 1000], [10, 30, 100, 300, 1000, 3000, 10_000, 100_000])


def cases(gallery: Gallery) -> list[Cases]:
    starts = gallery.pick(1, 2, 4)
    return [Cases(worst_inflation, product([label], sizes(gallery), [starts]), cost) for label in SEARCHES]


def draw(gallery: Gallery, *searches: list[Point]) -> None:
    guide = [point("2 log n", "inflation", 2 * math.log(n), n=n) for n in sizes(gallery)]
    title = "The worst inflation found; universal has w0 = omega = 0.5"
    gallery.lines("inflation", joined([*searches, guide]), "n", title, log="x")
