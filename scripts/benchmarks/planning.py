"""`solve` for two sample sizes: from a cold start, and over twenty seeds."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

import jaxfdr as jf
from scripts.benchmarks.timing import print_table

CASES = (
    (jf.TwoSample(jf.Spikes(20_000, 2000, 2.0), 3), jf.BH(0.05), 0.8),
    (jf.TwoSample(jf.Spikes(10_000, 500, 1.0), 3), jf.BH(0.1), 0.9),
)


def cold_seconds(model, procedure, power):
    """Wall and CPU time of the whole command, with nothing compiled."""
    command = [
        sys.executable,
        "-m",
        "jaxfdr",
        "solve",
        model,
        procedure,
        "--vary",
        "samples",
        "--power",
        power,
    ]
    with tempfile.TemporaryDirectory() as folder:
        empty = os.environ | {"XDG_CACHE_HOME": folder, "JAX_COMPILATION_CACHE_DIR": folder}
        wall, cpu = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(list(map(str, command)), env=empty, check=True, capture_output=True)
        return time.perf_counter() - wall, sum(os.times()[2:4]) - cpu


def planning():
    def rows():
        for model, procedure, power in CASES:
            found = Counter(
                jf.solve(model, procedure, "samples", power=power, seed=seed, progress=False).value
                for seed in range(20)
            )
            yield (
                f"n = {model.n:,}, power {power}",
                *found.most_common(1)[0],
                *cold_seconds(model, procedure, power),
            )

    header = ["Case", "Samples", "Seeds of 20 that agree", "Seconds, cold", "CPU seconds, cold"]
    print_table("Solving for the sample size", header, rows())
