"""q-values and local FDR against the true posterior, and estimates of the share of nulls."""

from itertools import product

import numpy as np
from scipy import stats

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import Gallery, Point, joined, point

N = 5000
NULL_SHARE = 0.8
HEIGHT = 2.5


def spread(label: str, metric: str, samples: np.ndarray, **variables: float) -> Point:
    """The mean over data sets, with the range that holds 95% of them."""
    low, high = np.quantile(samples, [0.025, 0.975])
    return point(label, metric, np.mean(samples), **variables) | {"low": low, "high": high}


def data_sets(sets: int, height: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(height * (rng.random((sets, N)) > NULL_SHARE))


def pvalues_of(z: np.ndarray) -> np.ndarray:
    return 2 * stats.norm.sf(abs(z))


def posterior_curves(sets: int) -> list[Point]:
    data = data_sets(sets, HEIGHT)
    grid = np.linspace(0, 5, 26)

    def on_grid(values: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.interp(grid, np.sort(z), values[np.argsort(z)])

    local = np.array([on_grid(jf.apply(jf.LocalFDR(), z=z).adjusted, z) for z in data])
    qvalues = np.array([on_grid(jf.qvalues(pvalues_of(z)), z) for z in data])
    true_local = jf.apply(jf.LocalFDR(model=jf.TwoPoint(N, 1 - NULL_SHARE, HEIGHT)), z=grid).adjusted
    null_tail = NULL_SHARE * pvalues_of(grid)
    signal_tail = (1 - NULL_SHARE) * (stats.norm.sf(grid - HEIGHT) + stats.norm.sf(grid + HEIGHT))
    true_tail = null_tail / (null_tail + signal_tail)
    points = []
    for k, z in enumerate(grid):
        for metric, found, truth in (("local FDR", local, true_local), ("q-value", qvalues, true_tail)):
            points.append(spread("estimated", metric, found[:, k], z=z))
            points.append(point("true posterior", metric, truth[k], z=z))
    return points


def null_shares(sets: int, height: float) -> list[Point]:
    pvalues = pvalues_of(data_sets(sets, height))
    estimates = [
        spread(label, "π0", np.array([jf.pi0(each, lam) for each in pvalues]), height=height)
        for label, lam in (("λ = 0.5", 0.5), ("smoother", "smoother"))
    ]
    return [*estimates, point("truth", "π0", NULL_SHARE, height=height)]


def cases(gallery: Gallery) -> list[Cases]:
    sets, fewer = gallery.pick(3, 300, 5000), [10, 100]
    heights = 1, 1.5, 2, 3, 4
    return [
        Cases(posterior_curves, [(sets,)], cost=lambda sets: sets, trials=product(fewer)),
        Cases(null_shares, product([sets], heights), cost=lambda sets, _: sets, trials=product(fewer, [2])),
    ]


def draw(gallery: Gallery, curves: list[list[Point]], shares: list[list[Point]]) -> None:
    title = f"{N:,} tests, a fifth with mean {HEIGHT}; the band holds 95% of data sets"
    gallery.lines("posterior", joined(curves), "z", title)
    title = f"Estimates of π0 from {N:,} tests; bars hold 95% of data sets"
    gallery.lines("null_share", joined(shares), "height", title)
