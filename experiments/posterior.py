"""q-values and local FDR against the true posterior, and estimates of the share of nulls."""

import numpy as np
from scipy import stats

import jaxfdr as jf
from experiments.common import Gallery, Point, point

N = 5000
NULL_SHARE = 0.8
HEIGHT = 2.5


def spread(label: str, metric: str, samples: np.ndarray, **variables: float) -> Point:
    """The mean over data sets, with the range that holds 95% of them."""
    low, high = np.quantile(samples, [0.025, 0.975])
    return point(label, metric, np.mean(samples), **variables) | {"low": low, "high": high}


def draw(rng: np.random.Generator, sets: int, height: float) -> np.ndarray:
    return rng.normal(height * (rng.random((sets, N)) > NULL_SHARE))


def pvalues_of(z: np.ndarray) -> np.ndarray:
    return 2 * stats.norm.sf(abs(z))


def posterior_curves(data: np.ndarray) -> list[Point]:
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


def null_shares(data: np.ndarray, height: float) -> list[Point]:
    pvalues = pvalues_of(data)
    estimates = [
        spread(label, "π0", np.array([jf.pi0(each, lam) for each in pvalues]), height=height)
        for label, lam in (("λ = 0.5", 0.5), ("smoother", "smoother"))
    ]
    return [*estimates, point("truth", "π0", NULL_SHARE, height=height)]


def run(gallery: Gallery) -> None:
    rng = np.random.default_rng(0)
    sets = gallery.pick(3, 300, 5000)
    title = f"{N:,} tests, a fifth with mean {HEIGHT}; the band holds 95% of data sets"
    gallery.lines("posterior", posterior_curves(draw(rng, sets, HEIGHT)), "z", title)

    shares = [each for height in (1, 1.5, 2, 3, 4) for each in null_shares(draw(rng, sets, height), height)]
    title = f"Estimates of π0 from {N:,} tests; bars hold 95% of data sets"
    gallery.lines("null_share", shares, "height", title)
