"""`jaxfdr check`: whether this installation, on this device, gives the right figures."""

import math
import time
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import typer

import jaxfdr as jf

# A sound installation misses one of its figures by this much on fewer than one seed in 10,000.
_STANDARD_ERRORS = 5.0
# With the same draws, a GPU and a CPU differ only in the few decisions that rounding tips.
_SHARE_FOR_SAME_DRAWS = 0.05
_ROUNDING = 1e-6  # simulated losses are float32
_REPLICATES = 1 << 16
_LEAST_TIMED_SECONDS = 0.1
_METRICS = ("rejections", "fdr", "fwer", "power", "risk")


class _Case(NamedTuple):
    """A simulation, and the closed forms that some of its figures have."""

    name: str
    model: Any
    procedure: Any
    method: str
    closed_forms: dict[str, float]


def _threshold_forms(n: int, count: int, height: float, alpha: float) -> dict[str, float]:
    """Bonferroni's figures, from Python's own normal law, which shares no code with the engines."""
    normal = NormalDist()
    cutoff = -normal.inv_cdf(alpha / (2 * n))

    def power_and_risk(mean: float) -> tuple[float, float]:
        below, above = cutoff - mean, cutoff + mean
        power = normal.cdf(-below) + normal.cdf(-above)
        return power, mean**2 * (1 - power) + below * normal.pdf(below) + above * normal.pdf(above) + power

    (size, null_risk), (power, risk) = power_and_risk(0), power_and_risk(height)
    nulls = n - count
    return {"fwer": 1 - (1 - size) ** nulls, "power": power, "risk": nulls * null_risk + count * risk}


def _cases() -> Iterator[_Case]:
    n, count, height, level = 1000, 50, 3.0, 0.1
    spikes = jf.Spikes(n, count, height)
    for method in ("tail", "dense", "counts"):
        forms = _threshold_forms(n, count, height, level)
        yield _Case(f"Bonferroni, {method} path", spikes, jf.Bonferroni(level), method, forms)
        yield _Case(f"BH, {method} path", spikes, jf.BH(level), method, {"fdr": level * (n - count) / n})
    # Until its first rejection, the rule bets a fixed share of a wealth that shrinks by that share.
    n, share, wealth = 200, 0.1, 0.5
    fwer = 1 - math.prod(1 - share * wealth * (1 - share) ** test for test in range(n))
    geometric = jf.AlphaInvesting(jf.Geometric(share), w0=wealth, omega=0.05)
    yield _Case("Geometric stream, no signal", jf.TwoPoint(n, 0.0, height), geometric, "auto", {"fwer": fwer})
    universal = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)
    yield _Case("Universal stream", jf.TwoPoint(n, 0.1, height), universal, "auto", {})


def _simulate(case: _Case, replicates: int, progress: bool = False) -> Any:
    return jf.simulate(case.model, case.procedure, replicates, seed=1, method=case.method, progress=progress)


def _on_the_cpu(case: _Case) -> Any:
    """The same replicates by the CPU's own path, if the default device is another and JAX has both."""
    import jax

    platforms = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    if jax.default_backend() == "cpu" or "cpu" not in platforms:
        return None
    with jax.default_device("cpu"):
        return _simulate(case, _REPLICATES)


def _comparisons(case: _Case) -> Iterator[tuple[str, str, float, float, float]]:
    """Each figure's metric and sources, its two values, and how far apart they may be."""
    simulated = _simulate(case, _REPLICATES)
    exact = jf.exact(case.model, case.procedure, progress=False)
    on_cpu = _on_the_cpu(case) if simulated.method == "dense" else None
    for metric in _METRICS:
        if metric == "power" and getattr(case.model, "prob", None) == 0:
            continue
        row, computed = simulated.get(metric), exact.get(metric)
        # A figure that never varied has no standard error, but still an interval.
        noise = _STANDARD_ERRORS * (row.stderr or (row.high - row.low) / 4)
        bracket = computed.high - computed.estimate
        yield metric, "simulated, exact", row.estimate, computed.estimate, noise + bracket
        if on_cpu is not None:
            allowed = _SHARE_FOR_SAME_DRAWS * noise
            yield metric, "simulated, on the CPU", row.estimate, on_cpu.get(metric).estimate, allowed
        if (truth := case.closed_forms.get(metric)) is not None:
            yield metric, "simulated, closed form", row.estimate, truth, noise
            yield metric, "exact, closed form", computed.estimate, truth, bracket


def _tests_a_second(case: _Case) -> float:
    replicates = _REPLICATES
    while True:
        # A larger count can take another layout, so the first call may compile.
        for _ in range(2):
            started = time.perf_counter()
            _simulate(case, replicates)
            seconds = time.perf_counter() - started
        if seconds > _LEAST_TIMED_SECONDS:
            return case.model.n * replicates / seconds
        replicates *= 16


def check() -> None:
    """Check this device's figures against known values, and time it."""
    import jax

    devices = jax.local_devices()
    print(f"jaxfdr {jf.__version__}, JAX {jax.__version__}, on {len(devices)} × {devices[0].device_kind}")
    cases = list(_cases())
    _simulate(cases[0], _REPLICATES, progress=True)  # which points out a GPU that JAX does not use
    verdicts = []
    for case in cases:
        print(f"\n{case.name:<42}{'value':>11}{'reference':>12}{'allowed':>10}")
        for metric, sources, value, reference, allowed in _comparisons(case):
            allowed += _ROUNDING * abs(reference)
            verdicts.append(abs(value - reference) <= allowed < math.inf)  # and so a NaN is a miss
            numbers = f"{value:>11.6g}{reference:>12.6g}{allowed:>10.2g}"
            print(f"  {metric:<14}{sources:<26}{numbers}  {'ok' if verdicts[-1] else 'MISS'}", flush=True)
    if not all(verdicts):
        print(f"\n{verdicts.count(False)} of {len(verdicts)} checks missed. Do not use this installation.")
        raise typer.Exit(1)
    print()
    for case in cases[1::2]:  # BH on each path, and a stream
        print(f"{case.name:<28}{_tests_a_second(case):.2e} tests a second", flush=True)
    print(f"\nAll {len(verdicts)} checks passed.")
