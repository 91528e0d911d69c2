"""The procedures of trials and those on e-values, each beside a Numba loop for it."""

import time
from functools import partial

import numpy as np
from scipy.special import ndtri

import jaxfdr as jf
from scripts.benchmarks.simulation import spikes
from scripts.benchmarks.timing import print_table, seconds


def _cases(loops):
    n, alpha = 1000, 0.05
    ranks, means = np.arange(1.0, n + 1), spikes(n, 50, 3.0)
    sidak = -ndtri((1 - (1 - alpha) ** (1 / ranks[::-1])) / 2)
    yield jf.Sidak(alpha), means, loops.single_step, (sidak,)
    yield jf.HolmSidak(alpha), means, loops.step_down, (sidak,)
    yield jf.Hommel(alpha), means, loops.hommel, (alpha, -ndtri(alpha / ranks / 2))
    yield jf.EBH(alpha), means, loops.step_up, (np.arccosh(np.exp(4.5) * n / (alpha * ranks)) / 3,)
    yield jf.BarberCandes(0.1), means, loops.barber_candes, (0.1,)
    shares = 0.07720838 * np.log(ranks.clip(2)) / (ranks * np.exp(np.sqrt(np.log(ranks))))
    yield jf.ELOND(alpha), means, loops.elond, (alpha * shares, 3.0)
    for size in (4, 10, 16, 100):
        means = spikes(size, 3 * size // 4, 3.0)
        yield jf.FixedSequence(alpha), means, loops.fixed_sequence, (-ndtri(alpha / 2),)
        if size < 100:
            weights, transitions = np.full(size, 1 / size), (1 - np.eye(size)) / (size - 1)
            graph = jf.Graphical(alpha, weights, transitions)
            yield graph, means, loops.graphical, (alpha * weights, transitions)


def _cpu_time(work):
    """Nanoseconds of CPU time for a warm replicate, which other load on the machine changes little."""
    replicates, taken = 1024, 0.0
    work(replicates)
    while taken < 0.5:
        replicates *= 8 if taken < 0.06 else 2
        start = time.process_time()
        found = work(replicates)
        taken = time.process_time() - start
    return taken / replicates * 1e9, found


def batteries(*names):
    from scripts.benchmarks import battery_baselines as loops

    def rows():
        for procedure, means, decide, settings in _cases(loops):
            name, n = type(procedure).__name__, len(means)
            if names and name not in names:
                continue
            own, result = _cpu_time(partial(jf.simulate, jf.Means(means), procedure, progress=False))
            loop = partial(loops.simulate, np.random.default_rng(0), means=means, decide=decide)
            peer, (risk, _) = _cpu_time(partial(loop, settings=settings))
            assert np.isclose(result.get("risk").estimate, risk, rtol=0.02), (name, result, risk)
            yield f"`{name}`", f"{n:,}", result.method, own / n, peer / n, peer / own

    header = ["Procedure", "n", "Path", "jaxfdr", "Numba", "Numba / jaxfdr"]
    print_table("More procedures, in ns of CPU time per test", header, rows())
    pvalues = np.random.default_rng(0).random(10**6) ** 2
    print(f"\nHommel adjusts 10⁶ p-values in {seconds(lambda: jf.apply(jf.Hommel(), pvalues), 1):.2f} s.")
