"""Everything but simulation: exact risks, searches, data, studies, selection and the command line."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy import special, stats

import jaxfdr as jf
from scripts.benchmarks.simulation import TWO_POINT, UNIVERSAL
from scripts.benchmarks.timing import once, print_table, seconds


def exact():
    from scripts.benchmarks.cpu_baselines import numba_battery, published_bellman

    published = seconds(lambda: published_bellman(1000, 0.5, 0.0, 1.0))
    rule, rival = jf.AlphaInvesting(omega=0.25), jf.AlphaInvesting(jf.Geometric(0.001), omega=0.25)
    cases = {
        "One direction, n = 1,000": partial(jf.support, UNIVERSAL, 1000, (0, 1)),
        "One direction, n = 10,000": partial(jf.support, UNIVERSAL, 10_000, (0, 1)),
        "One direction, n = 100,000": partial(jf.support, UNIVERSAL, 100_000, (0, 1)),
        "One direction, two rules, n = 200": partial(jf.support, rule, 200, (-1, 1), versus=rival),
        "The whole set, n = 1,000": partial(jf.feasible_set, UNIVERSAL, 1000),
        "Every metric of a stream, n = 1,000": partial(jf.exact, TWO_POINT, UNIVERSAL),
        "Every metric of BH, 50 spikes in 1,000": partial(jf.exact, jf.Spikes(1000, 50, 3), jf.BH(0.1)),
    }

    def rows():
        for name, work in cases.items():
            jax.clear_caches()
            first = once(work)
            warm = seconds(work)
            yield name, first, warm, warm / published

    print_table(
        "Exact, to 0.1%",
        ["Case", "First call", "Seconds", f"Over the published method's direction ({published:.2f} s)"],
        rows(),
    )

    means = np.repeat([3.7, 0], [2000, 18_000])
    simulated = seconds(partial(numba_battery, means, 0.1, 100_000), 1)
    call = "jf.exact(jf.TwoPoint(20_000, 0.1, 3.7), jf.BH(0.1))"
    code = f"import timeit, jaxfdr as jf; print(timeit.timeit(lambda: {call}, number=1))"
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    cold = float(subprocess.check_output([sys.executable, "-c", code], env=uncached))
    header = ["Case", "First call in a new process", "100,000 replicates in Numba", "Numba / exact"]
    print_table(
        "Exact beside simulation, in seconds", header, [(f"`{call}`", cold, simulated, simulated / cold)]
    )


def search():
    cases = {
        "Universal, n = 200": (partial(jf.worst_case, UNIVERSAL, 200), 7.8091689),
        "Universal, n = 1,000": (partial(jf.worst_case, UNIVERSAL, 1000), 10.04806),
        "BH(0.1), n = 1,000": (partial(jf.worst_case, jf.BH(0.1), 1000), 7.1732751),
        "BH(0.1), risk in an l1 ball": (
            partial(jf.worst_case, jf.BH(0.1), 1000, within=jf.LpBall(1, 0.05), objective="risk"),
            121.37209,
        ),
    }

    def rows():
        for name, (work, record) in cases.items():
            values = []
            times = [once(lambda s=seed, w=work, v=values: v.append(w(seed=s).value)) for seed in range(10)]
            simulated = work(engine="simulation").value
            yield name, f"{record:.6g}", f"{min(values):.6g}", max(times), f"{simulated / record:.2%}"

    header = ["Case", "Earlier record", "Least of 10 seeds", "Most seconds", "Simulation alone"]
    print_table("Searches", header, rows())


def _select_by_loop(columns, y):
    """The same selection as a plain NumPy loop."""
    basis, residual, wealth = np.ones((1, len(y))) / len(y) ** 0.5, y - y.mean(), 0.5
    for column in columns:
        new = column - (basis @ column) @ basis
        new /= np.sqrt(new @ new)
        effect, freedom = new @ residual, len(y) - len(basis) - 1
        pvalue = 2 * special.stdtr(
            freedom, -abs(effect) / np.sqrt((residual @ residual - effect**2) / freedom)
        )
        level = wealth - 1 / np.log2(1 + 2 ** (1 / wealth))
        wealth += 0.5 * (pvalue <= level) - level
        if pvalue <= level:
            basis, residual = np.vstack([basis, new]), residual - effect * new
    return len(basis) - 1


def data():
    rng = np.random.default_rng(0)
    pvalues, columns = rng.random(10**7) ** 1.2, rng.normal(size=(100_000, 1000))
    y = columns[5:100:5].sum(0) / 2 + rng.normal(size=1000)
    assert _select_by_loop(columns, y) == len(jf.select(columns.T, y, UNIVERSAL).features)

    def rows():
        loop = seconds(lambda: _select_by_loop(columns, y), 1)
        for n in (10, 1000, 10**7):
            own, peer = (
                seconds(partial(jf.apply, jf.BH(), pvalues[:n])),
                seconds(partial(stats.false_discovery_control, pvalues[:n])),
            )
            yield f"BH on {n:,} p-values, beside SciPy", own, peer / own
        for kind in (jf.LORD, jf.SAFFRON, jf.ADDIS):
            yield f"{kind.__name__} on 10⁶ p-values", seconds(partial(jf.apply, kind(), pvalues[: 10**6])), ""
        for name, source in (("a matrix", lambda: columns.T), ("a generator", lambda: iter(columns))):
            own = seconds(lambda source=source: jf.select(source(), y, UNIVERSAL))
            yield f"Selecting from {name} of 100,000 columns, beside a NumPy loop", own, loop / own

    print_table("Your own data", ["Case", "Seconds", "Peer / jaxfdr"], rows())


def study():
    grid = (
        f"grid.q = {np.linspace(0.05, 0.15, 20).tolist()}\ngrid.height = {np.linspace(2.5, 3.5, 10).tolist()}"
    )
    text = f'models = "Spikes(1000, 50, height)"\nprocedures = "BH(q)"\n{grid}'

    def rows(folder):
        (path := Path(folder) / "sweep.toml").write_text(text)
        jf.run(path, Path(folder) / "warm", replicates=2, progress=False)
        long_call = (
            seconds(partial(jf.simulate, jf.Spikes(1000, 50, 3), jf.BH(0.1), 1e7, progress=False), 2) / 1e7
        )
        for count in (1e5, 1e6):
            taken = once(partial(jf.run, path, Path(folder) / str(count), replicates=count, progress=False))
            yield f"{count:,.0f}", taken, f"{200 * count * long_call / taken:.0%}"

    with tempfile.TemporaryDirectory() as folder:
        header = ["Replicates a cell", "Seconds, report included", "Share of one long call's rate"]
        print_table("A study of 200 cells", header, rows(folder))


def _command_lines(folder):
    yield "--help", ["--help"]
    for n in (10, 1000, 10**6):
        spikes = f"Spikes({n}, {min(n // 5, 50)}, 3)"
        yield f"simulate, BH, n = {n:,}", ["simulate", spikes, "BH(0.1)", "--replicates", "1e4"]
    for n, replicates in ((10, 10_000), (1000, 10_000), (10**6, 256)):
        arguments = [f"TwoPoint({n}, 0.1, 3)", repr(UNIVERSAL), "--replicates", str(replicates)]
        yield f"simulate, universal, n = {n:,}", ["simulate", *arguments]
    for n in (10, 1000, 10**6):
        path = Path(folder) / f"{n}.csv"
        np.savetxt(path, np.random.default_rng(n).random(n), fmt="%.8g", header="p", comments="")
        yield f"apply, n = {n:,}", ["apply", str(path), "BH"]
    yield "exact, BH", ["exact", "Spikes(1000, 50, 3)", "BH(0.1)"]
    yield "exact, universal", ["exact", repr(TWO_POINT), repr(UNIVERSAL)]
    genes = "TwoSample(Spikes(2000, 200, 2.5, noise=Blocks(50, 0.6)), 5)"
    yield "simulate, Hommel on t-tests, n = 2,000", ["simulate", genes, "Hommel", "--replicates", "1e4"]
    yield "simulate, BH on counts, n = 10⁹", ["simulate", "Spikes(1e9, 1e8, 3)", "BH", "--replicates", "1e4"]
    study = Path(folder) / "sweep.toml"
    study.write_text('models = "Spikes(1000, 50, 3)"\nprocedures = "BH(q)"\ngrid.q = [0.05, 0.1, 0.2]')
    yield "run, 3 cells", ["run", str(study), "--out", "out"]


def _first_and_again(name, arguments):
    def run(cache):
        with tempfile.TemporaryDirectory() as workplace:
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONPATH": os.getcwd()}
            command = [sys.executable, "-m", "jaxfdr", *arguments]
            subprocess.run(command, env=environment, cwd=workplace, capture_output=True, check=True)

    with tempfile.TemporaryDirectory() as cache:
        first, *again = (once(partial(run, cache)) for _ in range(3))
    return name, first, min(again)


def commands():
    with tempfile.TemporaryDirectory() as folder:
        rows = (_first_and_again(*line) for line in _command_lines(folder))
        print_table("The command line, in seconds", ["Command", "First time", "Again"], rows)


def first_searches():
    universal, ball = [repr(UNIVERSAL), "--n", "1000"], ["--within", "LpBall(1, 0.05)", "--objective", "risk"]
    rival = ["--versus", "AlphaInvesting(Geometric(0.1), 0.5, 0.5)", "--tolerance", "0.01"]
    lines = {
        "worst-case, universal": ["worst-case", *universal],
        "worst-case, universal in a ball": ["worst-case", *universal, *ball],
        "worst-case, BH": ["worst-case", "BH(0.1)", "--n", "1000"],
        "feasible-set, universal": ["feasible-set", *universal],
        "feasible-set, two rules, n = 20": ["feasible-set", repr(UNIVERSAL), "--n", "20", *rival],
        "audit, BH, n = 100": ["audit", "BH(0.05)", "--n", "100", "--fdr", "0.05"],
        "solve, BH, for the height": [
            "solve",
            "Spikes(777, 40, 3)",
            "BH(0.1)",
            "--vary",
            "height",
            "--power",
            "0.9",
        ],
    }
    rows = (_first_and_again(*line) for line in lines.items())
    print_table("Searches from the command line, in seconds", ["Command", "First time", "Again"], rows)
