"""Two-sided BH can exceed q under positive dependence. The construction is Dobriban's (arXiv 2607.12208)."""

import numpy as np

import jaxfdr as jf
from experiments.common import Gallery, point

# Three blocks of tests.
SIZES = np.array([163, 1, 3])
MEANS = [0, 37 / 20, 59 / 12]
LOADINGS = [3 / 10, 2 / 11, 20 / 21]


def run(gallery: Gallery) -> None:
    points = []
    for copies in gallery.pick([50], [5, 20, 50], [5, 20, 50, 200, 1000]):
        counts = copies * SIZES
        model = jf.Means(np.repeat(MEANS, counts), noise=jf.Factor(np.repeat(LOADINGS, counts)))
        fdr = jf.simulate(model, jf.BH(0.05), gallery.pick(200, 1e6, 1e8)).get("fdr")
        points += [point("BH(q=0.05)", "fdr", fdr, n=model.n), point("q", "fdr", 0.05, n=model.n)]
    gallery.lines("one_factor", points, "n", "Two-sided BH under one common factor")
