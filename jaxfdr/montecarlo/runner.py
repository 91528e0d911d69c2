"""Feeds chunks to the device from one thread per core, and merges them in a fixed order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxfdr.draws import key_for
from jaxfdr.errors import InputError
from jaxfdr.montecarlo.kernel import compiled_chunk_moments
from jaxfdr.montecarlo.moments import Moments
from jaxfdr.montecarlo.plan import Plan
from jaxfdr.runtime import core_count

_SHEET_MEMORY = 4 << 30


def _worker_count(plan: Plan, device: Any) -> int:
    if device.platform != "cpu":
        return 2  # one chunk runs while the next is dispatched
    sheet_bytes = 8 * plan.job.layout.capacity * plan.job.layout.lanes
    return min(core_count(), _SHEET_MEMORY // max(sheet_bytes, 1))


def run_replicates(
    plan: Plan, seed: int, replicates: int, device: Any, report: Callable[[float], None]
) -> Moments:
    """The moments of replicates 0 to `replicates` - 1. `report` is told how many are done."""
    job = jax.device_put(plan.job, device)

    def run(first: int) -> Moments:
        size = min(plan.chunk_size, replicates - first)
        # A new thread inherits neither setting.
        with jax.enable_x64(True), jax.default_device(device):
            arguments = key_for(seed, first), np.int64(first), np.int64(size)
            moments, underflowed = jax.device_get(compiled_chunk_moments(job, *arguments))
        if underflowed:
            raise InputError(
                "A stream's level and a p-value both fell below 1e-307, where float64 cannot order them; "
                "use smaller means, or a rule that keeps more wealth."
            )
        return moments

    workers = _worker_count(plan, device)
    pending: deque[Future[Moments]] = deque()
    starts = iter(range(0, replicates, plan.chunk_size))
    total = None
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            while len(pending) < 2 * workers and (first := next(starts, None)) is not None:
                pending.append(pool.submit(run, first))
            moments = pending.popleft().result()
            total = moments if total is None else total.merged(moments)
            report(float(total.size))
            if total.size == replicates:
                return total
    finally:
        pool.shutdown(cancel_futures=True)
