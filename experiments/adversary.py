"""The largest FDR of BH that common factors can cause, against the number of tests."""

import jaxfdr as jf
from experiments.common import Gallery, point

Q = 0.05
QUICK = [30, 100, 300, 1000, 1e4, 1e6, 1e9, 1e12, 1e15]


def run(gallery: Gallery) -> None:
    points = []
    for n in gallery.pick([], QUICK, sorted({*QUICK, 10, 3000, *(10.0**k for k in range(5, 15))})):
        for sides, label in ((1, "one-sided BH"), (2, "two-sided BH")):
            worst = jf.worst_case(jf.BH(Q, sides=sides), n, objective="fdr", dependence="factor", starts=1)
            points.append(point(label, "FDR / q", worst.rows[0], Q, n=n) | {"model": repr(worst.model)})
    if points:  # a search has no smoke size, and the tests run one
        gallery.lines(
            "adversary", points, "n", f"The worst FDR found for BH(q={Q}) under common factors", log="x"
        )
