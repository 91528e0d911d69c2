"""The counts path, beside the same idea in NumPy."""

from functools import partial

import jaxfdr as jf
from scripts.benchmarks.timing import per_replicate, print_table, seconds


def microseconds(model, procedures):
    return 1e6 * per_replicate(partial(jf.simulate, model, procedures, progress=False), 1 << 14)


def counts():
    from scripts.benchmarks.cpu_baselines import numpy_counts

    def rows():
        for n, rho in ((10**6, 0.3), (10**9, 0.3), (10**15, 0.3), (10**6, 0), (10**9, 0)):
            model = jf.Spikes(n, n // 10, 3, noise=jf.Equicorrelated(rho))
            own = microseconds(model, jf.BH(0.1))
            peer = 1e6 * per_replicate(
                partial(numpy_counts, [n - n // 10, n // 10], [0, 3], rho, 0.1), 1 << 14
            )
            yield f"BH, n = {n:.0e}, rho = {rho}", own, peer, peer / own
        for procedures in (
            [jf.StepDown(0.1)],
            [jf.PenalizedFDR(0.1)],
            [jf.BH(0.1), jf.Storey(0.1), jf.Holm(0.1)],
        ):
            names = ", ".join(type(each).__name__ for each in procedures)
            yield f"{names}, n = 1e+06, rho = 0", microseconds(jf.Spikes(10**6, 10**5, 3), procedures), "", ""

    print_table("The counts path, in µs per replicate", ["Case", "jaxfdr", "NumPy", "NumPy / jaxfdr"], rows())
    model = jf.Groups([8150, 50, 150], [0, 37 / 20, 59 / 12], [3 / 10, 2 / 11, 20 / 21])
    sharp, plain = (
        partial(jf.simulate, model, jf.BH(0.05), progress=False, controls=flag) for flag in (True, False)
    )
    # NumPy's loop takes one loading for all, so it is timed at the nulls'. It makes a plain average.
    peer = seconds(partial(numpy_counts, model.sizes, model.means, 0.09, 0.05, 100_000))
    speed, ratio = peer / seconds(sharp), (plain().get("fdr").stderr / sharp().get("fdr").stderr) ** 2
    header = [
        "FDR",
        "Standard error",
        "NumPy / jaxfdr, per replicate",
        "Variance ratio",
        "Per standard error",
    ]
    row = sharp().get("fdr")
    print_table(
        "One factor, 100,000 replicates",
        header,
        [(f"{row.estimate:.6f}", row.stderr, speed, ratio, speed * ratio)],
    )
