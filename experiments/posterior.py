"""q-values and local FDR against the true posterior, and estimates of the share of nulls."""

import numpy as np
from scipy import stats

import jaxfdr as jf
from experiments.common import point

N, SHARE = 5000, 0.8


def spread(label, metric, samples, **variables):
    """The mean over data sets, with the range that holds 95% of them."""
    low, high = np.quantile(samples, [0.025, 0.975])
    return point(label, metric, np.mean(samples), **variables) | {"low": low, "high": high}


def run(gallery):
    rng, sets = np.random.default_rng(0), gallery.pick(3, 300, 5000)
    grid, curves, shares = np.linspace(0, 5, 26), [], []

    def draw(height):
        return rng.normal(height * (rng.random((sets, N)) > SHARE))

    def along_z(values, z):
        return np.interp(grid, np.sort(z), values[np.argsort(z)])

    data, tails = draw(2.5), 2 * stats.norm.sf(grid)
    local = np.array([along_z(jf.apply(jf.LocalFDR(), z=z).adjusted, z) for z in data])
    qvalues = np.array([along_z(jf.qvalues(2 * stats.norm.sf(abs(z))), z) for z in data])
    true_local = jf.apply(jf.LocalFDR(model=jf.TwoPoint(N, 1 - SHARE, 2.5)), z=grid).adjusted
    true_tail = (
        SHARE
        * tails
        / (SHARE * tails + (1 - SHARE) * (stats.norm.sf(grid - 2.5) + stats.norm.sf(grid + 2.5)))
    )
    for k, z in enumerate(grid):
        for metric, found, truth in (("local FDR", local, true_local), ("q-value", qvalues, true_tail)):
            curves += [
                spread("estimated", metric, found[:, k], z=z),
                point("true posterior", metric, truth[k], z=z),
            ]
    gallery.lines(
        "posterior", curves, "z", f"{N:,} tests, a fifth with mean 2.5; the band holds 95% of data sets"
    )

    for height in (1, 1.5, 2, 3, 4):
        pvalues = 2 * stats.norm.sf(abs(draw(height)))
        for label, lam in (("λ = 0.5", 0.5), ("smoother", "smoother")):
            shares.append(spread(label, "π0", [jf.pi0(p, lam) for p in pvalues], height=height))
        shares.append(point("truth", "π0", SHARE, height=height))
    gallery.lines(
        "null_share", shares, "height", f"Estimates of π0 from {N:,} tests; bars hold 95% of data sets"
    )
