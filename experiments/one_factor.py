"""Two-sided BH can exceed q under positive dependence. The construction is Dobriban's (arXiv 2607.12208)."""

from itertools import product

import numpy as np

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import Gallery, Point, joined, point

# Three blocks of tests.
SIZES = np.array([163, 1, 3])
MEANS = [0, 37 / 20, 59 / 12]
LOADINGS = [3 / 10, 2 / 11, 20 / 21]


def fdr_beside_q(copies: int, replicates: float) -> list[Point]:
    counts = copies * SIZES
    model = jf.Means(np.repeat(MEANS, counts), noise=jf.Factor(np.repeat(LOADINGS, counts)))
    fdr = jf.simulate(model, jf.BH(0.05), replicates).get("fdr")
    return [point("BH(q=0.05)", "fdr", fdr, n=model.n), point("q", "fdr", 0.05, n=model.n)]


def cases(gallery: Gallery) -> list[Cases]:
    copies = gallery.pick([50], [5, 20, 50], [5, 20, 50, 200, 1000])
    settings = product(copies, [gallery.pick(200, 1e6, 1e8)])
    trials = product([50], [1e3, 1e4, 1e5, 1e6])
    return [Cases(fdr_beside_q, settings, cost=lambda _, replicates: replicates, trials=trials)]


def draw(gallery: Gallery, results: list[list[Point]]) -> None:
    gallery.lines("one_factor", joined(results), "n", "Two-sided BH under one common factor", log="x")
