"""Runs the named sections of the benchmark, or all of them."""

import sys

from jaxfdr.numerics.runtime import describe_device
from scripts.benchmarks import batteries, counts, files, own, planning, simulation, streams, tools, untuned

_ALL = simulation.main, simulation.precision, simulation.device, simulation.procedures, untuned.untuned
SECTIONS = {
    each.__name__: each
    for each in (
        *_ALL,
        own.own,
        batteries.batteries,
        counts.counts,
        streams.streams,
        tools.exact,
        tools.search,
        planning.planning,
        tools.data,
        files.files,
        tools.study,
        tools.commands,
        tools.first_searches,
    )
}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()}; use {', '.join(SECTIONS)}.")
print(f"Device: {describe_device()}")
for name in sys.argv[1:] or SECTIONS:
    SECTIONS[name]()
