"""The worst inflation against n, for three adversaries, and for BH beside alpha-investing."""

import math

import jaxfdr as jf
from experiments.common import UNIVERSAL, point

ADVERSARIES = {"adaptive": "adaptive", "means": "fixed means", "prior": "iid prior"}


def run(gallery):
    points = []
    for n in gallery.pick([10], [10, 100, 1000], [10, 30, 100, 300, 1000, 3000, 10_000, 100_000]):
        for name, procedure in (("universal", UNIVERSAL), ("BH(q=0.1)", jf.BH(0.1))):
            for over, adversary in ADVERSARIES.items():
                if over != "adaptive" or procedure is UNIVERSAL:
                    worst = jf.worst_case(procedure, n, over=over, starts=gallery.pick(1, 2, 4))
                    points.append(point(f"{name}, {adversary}", "inflation", worst.get("inflation"), n=n))
        points.append(point("2 log n", "inflation", 2 * math.log(n), n=n))
    gallery.lines(
        "inflation", points, "n", "The worst inflation found; universal has w0 = omega = 0.5", log="x"
    )
