"""`apply` beside SciPy: from Python, and from the command line beside a pandas script.

python -m scripts.benchmarks.files 1e7 times the command on that many rows.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from scripts.benchmarks.timing import print_table

_SCRIPT = """
import sys, pandas as pd
from scipy.stats import false_discovery_control
table = pd.read_csv(sys.argv[1])
table["adjusted"] = false_discovery_control(table["p"])
table.to_csv(sys.argv[2], index=False)
"""
_MAKE = """
import sys, numpy as np, pyarrow as pa, pyarrow.compute as pc
from pyarrow import csv
path, n, names = sys.argv[1], int(sys.argv[2]), sys.argv[3].split(",")
rng = np.random.default_rng(0)
table = pa.table({
    "id": pc.binary_join_element_wise("rs", pa.array(np.arange(n)).cast(pa.string()), ""),
    "chrom": rng.integers(1, 23, n), "pos": rng.integers(1, 2e8, n),
    "beta": rng.normal(size=n).round(5), "se": rng.random(n).round(5), "p": rng.random(n) ** 1.2,
})
with open(path, "wb") as file:
    file.write(sys.argv[3].encode() + b"\\n")
    csv.write_csv(table.select(names), file, csv.WriteOptions(include_header=False, quoting_style="none"))
"""
# A child starts with its parent's peak memory, so a small process starts each command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def _cost(*arguments):
    """Seconds on the clock, seconds of CPU, and peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.getcwd()})
    return time.perf_counter() - start, *map(float, printed.split())


def _commands(rows, shapes):
    compileall.compile_dir("jaxfdr", quiet=1)  # as an installation does, for pandas too
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder) / "in.csv", Path(folder) / "out.csv"
        for names in shapes:
            subprocess.run([sys.executable, "-c", _MAKE, given, str(rows), names], check=True)
            own = _cost("-m", "jaxfdr", "apply", given, "BH", "--out", out)
            peer = _cost("-c", _SCRIPT, given, out)
            yield f"{rows:,} of {names}", own[0], peer[0] / own[0], peer[1] / own[1], own[2], peer[2]


def _calls():
    import numpy as np
    from scipy.stats import false_discovery_control

    import jaxfdr as jf

    for n, number in ((10, 500), (1000, 500), (10**7, 1)):
        pvalues = np.random.default_rng(0).random(n) ** 1.2
        own, peer = (
            min(timeit.repeat(work, number=number, repeat=9 if n < 10**7 else 2, timer=time.process_time))
            for work in (partial(jf.apply, jf.BH(), pvalues), partial(false_discovery_control, pvalues))
        )
        yield f"{n:,}", own / number, peer / own


def _print_commands(rows, shapes=("id,p", "id,chrom,pos,beta,se,p")):
    header = ["Rows", "Seconds", "pandas / jaxfdr", "The same in CPU time", "Peak MB", "pandas' peak MB"]
    print_table("BH on a CSV file, written back as CSV", header, _commands(rows, shapes))


def files():
    print_table("BH from Python", ["P-values", "CPU seconds", "SciPy / jaxfdr"], _calls())
    _print_commands(10**6)


if __name__ == "__main__":
    _print_commands(int(float(sys.argv[1])), *([sys.argv[2:]] if sys.argv[2:] else []))
