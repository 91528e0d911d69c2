"""Timing, and printing Markdown tables."""

import time
from functools import partial

LONG_ENOUGH = 0.25


def once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds(work, repeats=3):
    """The best of a few runs, after a warm-up."""
    work()
    return min(once(work) for _ in range(repeats))


def per_replicate(work, replicates=4):
    """Warm seconds per replicate of `work(replicates)`, at a count that takes long enough to time."""
    while True:
        run = partial(work, replicates)
        # A pause in one run must not pass for a long enough count.
        if (taken := seconds(run, repeats=1)) >= LONG_ENOUGH:
            taken = min(taken, once(run), once(run))
            if taken >= LONG_ENOUGH / 2:
                return taken / replicates
        replicates *= 16 if taken < LONG_ENOUGH / 16 else 4 if taken < LONG_ENOUGH / 2 else 2


def print_table(title, header, rows):
    """Prints each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (
            cell if isinstance(cell, str) else f"{cell:.3g}" if cell < 999 else f"{cell:,.0f}" for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
