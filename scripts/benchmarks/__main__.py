"""Runs the named sections of the benchmark, or all of them."""

import sys

from jaxfdr.runtime import describe_device
from scripts.benchmarks import simulation

SECTIONS = {"main": simulation.main, "device": simulation.device}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()}; use {', '.join(SECTIONS)}.")
print(f"Device: {describe_device()}")
for name in sys.argv[1:] or SECTIONS:
    SECTIONS[name]()
