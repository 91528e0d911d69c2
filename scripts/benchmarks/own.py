"""Users' own procedures and t-tests, beside what those users would write."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

import jaxfdr as jf
from scripts.benchmarks.simulation import ours, spikes, theirs
from scripts.benchmarks.timing import print_table


class Sorting(jf.Battery):
    def reject(self, tests):
        ascending, n = tests.sorted_pvalues, len(tests.pvalues)
        return tests.pvalues <= jnp.where(ascending <= 0.1 * jnp.arange(1, n + 1) / n, ascending, -1).max()


def in_numpy(pvalues):
    ascending, n = np.sort(pvalues), len(pvalues)
    return pvalues <= np.where(ascending <= 0.1 * np.arange(1, n + 1) / n, ascending, -1).max()


def loop(means, replicates):
    rng, is_null, total = np.random.default_rng(0), means == 0, 0.0
    for _ in range(replicates):
        rejected = in_numpy(2 * ndtr(-abs(means + rng.standard_normal(len(means)))))
        total += (rejected & is_null).sum() / max(rejected.sum(), 1)
    return total / replicates


def own():
    from scripts.benchmarks import cpu_baselines as cpu

    def rows():
        for n in (100, 1000, 20_000):
            means = spikes(n, n // 20, 3.0)
            genes = jf.TwoSample(jf.Means(means, noise=jf.Blocks(50, 0.6)), samples=5)
            for name, model, procedure, peer in (
                ("A `Battery` that sorts", jf.Means(means), Sorting(), partial(cpu.numpy_sorted, means, 0.1)),
                ("A NumPy function", jf.Means(means), in_numpy, partial(loop, means)),
                (
                    "BH on t-tests in blocks",
                    genes,
                    jf.BH(),
                    partial(cpu.numba_two_sample, means, 5, 50, 0.6, 0.05),
                ),
            ):
                times = ours(model, procedure, fewest=256), theirs(peer, n, fewest=200)
                yield name, f"{n:,}", *times, times[1] / times[0]

    print_table(
        "Your own rule and test, in ns per test", ["Case", "n", "jaxfdr", "Baseline", "Ratio"], rows()
    )
