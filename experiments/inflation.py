"""The worst inflation against n, for three adversaries, and for BH beside alpha-investing."""

import math

import jaxfdr as jf
from experiments.common import UNIVERSAL, Gallery, point

SEARCHES = {
    "universal, adaptive": (UNIVERSAL, "adaptive"),
    "universal, fixed means": (UNIVERSAL, "means"),
    "universal, iid prior": (UNIVERSAL, "prior"),
    "BH(q=0.1), fixed means": (jf.BH(0.1), "means"),
    "BH(q=0.1), iid prior": (jf.BH(0.1), "prior"),
}


def run(gallery: Gallery) -> None:
    points = []
    for n in gallery.pick([10], [10, 100, 1000], [10, 30, 100, 300, 1000, 3000, 10_000, 100_000]):
        for label, (procedure, over) in SEARCHES.items():
            worst = jf.worst_case(procedure, n, over=over, starts=gallery.pick(1, 2, 4))
            points.append(point(label, "inflation", worst.get("inflation"), n=n))
        points.append(point("2 log n", "inflation", 2 * math.log(n), n=n))
    title = "The worst inflation found; universal has w0 = omega = 0.5"
    gallery.lines("inflation", points, "n", title, log="x")
