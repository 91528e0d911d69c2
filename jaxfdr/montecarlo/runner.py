"""Feeds chunks to the devices, and merges them in a fixed order whoever computed them."""

import dataclasses
import functools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxfdr.core.errors import InputError
from jaxfdr.montecarlo.faults import OUT_OF_ROOM, raise_for
from jaxfdr.montecarlo.kernel import Job
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.plan import Plan
from jaxfdr.montecarlo.staged import Stages
from jaxfdr.numerics.draws import key_for
from jaxfdr.numerics.runtime import core_count, in_float64, tuned_jit

_STORAGE_BYTES = 4 << 30
# Simulations that run side by side, as a study's cells do, share the cores.
_free_cores = threading.BoundedSemaphore(max(2, core_count()))

Kernel = Callable[..., Summary]


def worker_count(plan: Plan, devices: Sequence[Any]) -> int:
    """How many launches are in flight at once."""
    if len(devices) > 1:
        return 1  # collectives must start in the same order everywhere
    if devices[0].platform != "cpu" and not plan.host_work:
        return 2  # one chunk runs while the next is dispatched
    return max(1, min(core_count(), _STORAGE_BYTES // plan.block_bytes))


@functools.cache
def _sharded(kernel: Kernel, devices: tuple[Any, ...]) -> Kernel:
    """Runs one chunk on each device. Every process gets all the summaries, stacked."""

    def own_chunk(job: Job, keys: Any, firsts: Any, sizes: Any, *rest: Any) -> Summary:
        index = lax.axis_index("chunks")
        own = (jnp.asarray(each)[index] for each in (keys, firsts, sizes))
        return lax.all_gather(kernel(job, *own, *rest), "chunks")

    whole = PartitionSpec()
    mesh = Mesh(np.array(devices), ("chunks",))
    return tuned_jit(jax.shard_map(own_chunk, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False))


_compiled = functools.cache(tuned_jit)


class _Launcher:
    """Runs one chunk on each device, and halves the batch whenever memory runs out."""

    def __init__(
        self, kernel: Kernel | Stages, job: Job, extras: tuple[Any, ...], seed: int, devices: Sequence[Any]
    ) -> None:
        self.kernel = kernel
        self.extras = extras
        self.seed = seed
        self.devices = tuple(devices)
        self.job = jax.device_put(job, devices[0]) if len(devices) == 1 else job
        self.local = next(device for device in devices if device.process_index == jax.process_index())

    def __call__(self, chunks: list[range]) -> list[Summary]:
        while True:
            job = self.job
            try:
                with _free_cores, in_float64(self.local):
                    return self._with_room(job, chunks)
            except (jax.errors.JaxRuntimeError, ValueError) as error:  # the latter from a compiled call
                shared = len({device.process_index for device in self.devices}) > 1
                if "RESOURCE_EXHAUSTED" not in str(error) or shared:
                    raise
                if job.layout.lanes == 1:
                    raise InputError(
                        "The device has too little free memory for even one replicate."
                    ) from None
                # Draws do not depend on the lanes, so this changes no replicate.
                self.job = dataclasses.replace(job, layout=job.layout.halved())
                logging.getLogger("jaxfdr").warning(
                    "Out of memory; going on with batches of %d.", job.layout.lanes // 2
                )

    def _with_room(self, job: Job, chunks: list[range]) -> list[Summary]:
        """Every chunk starts from the same layout, so that its sums do not depend on which ran before."""
        found = self._launch(job, chunks)
        if job.layout.lanes == 1 or all(each.fault != OUT_OF_ROOM for each in found):
            return found
        again = self._with_room(dataclasses.replace(job, layout=job.layout.deepened()), chunks)
        return [new if old.fault == OUT_OF_ROOM else old for old, new in zip(found, again, strict=True)]

    def _launch(self, job: Job, chunks: list[range]) -> list[Summary]:
        if isinstance(self.kernel, Stages):
            return [self.kernel.summary(job, chunk) for chunk in chunks]
        padded = chunks + [range(0)] * (len(self.devices) - len(chunks))
        keys = np.stack([key_for(self.seed, chunk.start) for chunk in padded])
        firsts, sizes = np.array([(chunk.start, len(chunk)) for chunk in padded]).T
        if len(self.devices) == 1:
            return [jax.device_get(_compiled(self.kernel)(job, keys[0], firsts[0], sizes[0], *self.extras))]
        stacked = jax.device_get(_sharded(self.kernel, self.devices)(job, keys, firsts, sizes, *self.extras))
        return [jax.tree.map(lambda leaf, k=k: leaf[k], stacked) for k in range(len(chunks))]


def chunk_summaries(
    kernel: Kernel, plan: Plan, seed: int, replicates: range, devices: Sequence[Any], *extras: Any
) -> Iterator[Summary]:
    """The summary of each chunk of `replicates`, in order. Chunks end at multiples of the plan's size."""
    size = plan.chunk_size
    stages = plan.host_work and Stages(plan.host_work, plan.job.array_size, seed, len(replicates))
    if stages:  # the host sets the pace, so more devices would only wait
        devices = [next(each for each in devices if each.process_index == jax.process_index())]
    launch = _Launcher(stages or kernel, plan.job, extras, seed, devices)
    starts = range(replicates.start // size * size, replicates.stop, size)
    chunks = (range(max(start, replicates.start), min(start + size, replicates.stop)) for start in starts)
    pending: deque[Future[list[Summary]]] = deque()
    workers = worker_count(plan, devices)
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            while len(pending) < 2 * workers and (batch := list(islice(chunks, len(devices)))):
                pending.append(pool.submit(launch, batch))
            if not pending:
                return
            for summary in pending.popleft().result():
                raise_for(summary.fault)
                yield summary
    finally:
        if stages:
            stages.stopped.set()
        pool.shutdown(cancel_futures=True)


def merged(
    summaries: Iterator[Summary], report: Callable[[float], None], total: Summary | None = None
) -> Summary:
    """`total` with the summaries added. `report` is told the size of each."""
    for summary in summaries:
        total = summary if total is None else total.merged(summary)
        report(float(summary.moments.size))
    assert total is not None
    return total
