"""Simulation beside its baselines."""

from functools import partial
from importlib.util import find_spec
from unittest import mock

import numpy as np

import jaxfdr as jf
from scripts.benchmarks import array_baselines as arrays
from scripts.benchmarks.timing import per_replicate, print_table

UNIVERSAL = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)
TWO_POINT = jf.TwoPoint(1000, 0.1, 3.0)
STREAM_SETTING = (1000, 0.1, 3.0, 0.5)
DISTINCT = np.linspace(0.01, 4, 1000)


def ours(model, procedures, fewest=4, **options):
    """Nanoseconds per test."""
    return theirs(partial(jf.simulate, model, procedures, progress=False, **options), model.n, fewest)


def theirs(work, n, fewest=4):
    return per_replicate(work, fewest) / n * 1e9


def spikes(n, count, height):
    return height * (np.arange(n) < count)


def main():
    from scripts.benchmarks import cpu_baselines as cpu

    def rows():
        for name, model, means in (
            ("BH, n = 1,000, 50 spikes", jf.Spikes(1000, 50, 3.0), spikes(1000, 50, 3.0)),
            ("BH, n = 10⁶, 100 spikes", jf.Spikes(10**6, 100, 4.5), spikes(10**6, 100, 4.5)),
            ("BH, 1,000 distinct means", jf.Means(DISTINCT), DISTINCT),
        ):
            peers = cpu.numba_battery, cpu.scipy_battery, arrays.jax_battery
            times = [theirs(partial(peer, means, 0.1), model.n) for peer in peers]
            yield name, (own := ours(model, jf.BH(0.1))), *times, times[0] / own
        numba, scan = (
            theirs(partial(f, *STREAM_SETTING), 1000) for f in (cpu.numba_stream, arrays.jax_stream)
        )
        yield "Universal stream, n = 1,000", (own := ours(TWO_POINT, UNIVERSAL)), numba, "", scan, numba / own

    header = ["Case", "jaxfdr", "Numba", "SciPy", "Plain JAX", "Numba / jaxfdr"]
    print_table("The main job, in ns per test", header, rows())


def device():
    def rows():
        for name, model, procedure, peers, setting in (
            (
                "Dense BH",
                jf.Means(DISTINCT),
                jf.BH(0.1),
                (arrays.jax_battery, arrays.torch_battery),
                (DISTINCT, 0.1),
            ),
            (
                "Universal stream",
                TWO_POINT,
                UNIVERSAL,
                (arrays.jax_stream, arrays.torch_stream),
                STREAM_SETTING,
            ),
        ):
            own = ours(model, procedure, method="dense")
            present = peers if find_spec("torch") else peers[:1]
            ratios = [theirs(partial(peer, *setting), model.n) / own for peer in present]
            with mock.patch("jaxfdr.montecarlo.layout._FUSES", False):
                unfused = ours(model, procedure, method="dense")
            yield name, f"{1e9 / own:.2e}", unfused / own, *[*ratios, "not installed"][:2]

    header = ["Case", "Tests a second", "Unfused / jaxfdr", "Plain JAX / jaxfdr", "PyTorch / jaxfdr"]
    print_table("On the default device", header, rows())


def precision():
    from scripts.benchmarks import cpu_baselines as cpu

    def rows():
        for name, model, procedure, peer in (
            (
                "BH, 50 spikes in 1,000",
                jf.Spikes(1000, 50, 3.0),
                jf.BH(0.1),
                partial(cpu.numba_battery, spikes(1000, 50, 3.0), 0.1),
            ),
            ("Universal stream", TWO_POINT, UNIVERSAL, partial(cpu.numba_stream, *STREAM_SETTING)),
        ):
            sharp, plain = (
                jf.simulate(model, procedure, controls=flag).get("risk").stderr for flag in (True, False)
            )
            speed = theirs(peer, 1000) / ours(model, procedure)
            yield name, speed, (plain / sharp) ** 2, speed * (plain / sharp) ** 2

    header = ["Case", "Numba / jaxfdr, per test", "Variance ratio", "Numba / jaxfdr, per standard error"]
    print_table("Time to a given standard error of the risk", header, rows())


def procedures():
    models = jf.Spikes(1000, 50, 3.0), jf.Spikes(1000, 50, 3.0, noise=jf.Equicorrelated(0.5))
    listed = [
        kind(0.1)
        for kind in (
            jf.BH,
            jf.StepDown,
            jf.PenalizedFDR,
            jf.BY,
            jf.Holm,
            jf.Hochberg,
            jf.Bonferroni,
            jf.Uncorrected,
        )
    ]
    listed += [
        jf.SoftThreshold(2),
        jf.AIC(),
        jf.BIC(),
        jf.RIC(),
        jf.FosterStine(),
        jf.TibshiraniKnight(),
        jf.BirgeMassart(),
        jf.Storey(0.1),
    ]
    paths = list(zip(models, ("auto", "dense"), strict=True))
    base = [ours(model, listed[0], method=method) for model, method in paths]
    rows = (
        [
            repr(each),
            *(
                ours(model, each, method=method) / time
                for (model, method), time in zip(paths, base, strict=True)
            ),
        ]
        for each in listed[1:]
    )
    print_table(
        "Time over BH's, at n = 1,000 with 50 spikes", ["Procedure", "Independent", "Equicorrelated"], rows
    )
