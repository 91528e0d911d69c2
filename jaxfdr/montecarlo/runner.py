"""Feeds chunks to the device from one thread per core, and merges them in a fixed order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxfdr.draws import key_for
from jaxfdr.errors import InputError
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.plan import Plan
from jaxfdr.runtime import core_count, in_float64

_SHEET_MEMORY = 4 << 30


def _worker_count(plan: Plan, device: Any) -> int:
    if device.platform != "cpu":
        return 2  # one chunk runs while the next is dispatched
    sheet_bytes = 8 * plan.job.layout.capacity * plan.job.layout.lanes
    return min(core_count(), _SHEET_MEMORY // max(sheet_bytes, 1))


def run_replicates(
    kernel: Callable[..., Summary],
    plan: Plan,
    seed: int,
    replicates: int,
    device: Any,
    report: Callable[[float], None],
) -> Summary:
    """The summary of replicates 0 to `replicates` - 1. `report` is told of each chunk's size."""
    job = jax.device_put(plan.job, device)

    def run(first: int) -> Summary:
        size = min(plan.chunk_size, replicates - first)
        with in_float64(device):
            arguments = key_for(seed, first), np.int64(first), np.int64(size)
            summary = jax.device_get(kernel(job, *arguments))
        if summary.underflowed:
            raise InputError(
                "A stream's level and a p-value both fell below 1e-307, where float64 cannot order them; "
                "use smaller means, or a rule that keeps more wealth."
            )
        return summary

    workers = _worker_count(plan, device)
    pending: deque[Future[Summary]] = deque()
    starts = iter(range(0, replicates, plan.chunk_size))
    total = None
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            while len(pending) < 2 * workers and (first := next(starts, None)) is not None:
                pending.append(pool.submit(run, first))
            summary = pending.popleft().result()
            total = summary if total is None else total.merged(summary)
            report(float(summary.moments.size))
            if total.moments.size == replicates:
                return total
    finally:
        pool.shutdown(cancel_futures=True)
