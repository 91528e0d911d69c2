"""Spreads a study's simulations over several processes. Process 0 leads, and alone touches the folder."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.runner import worker_count
from jaxfdr.numerics.runtime import local_devices
from jaxfdr.study.definition import Cell, Study

_KEY_DIGITS = 15  # as many hexadecimal digits as fit an int64
_HEARTBEAT_SECONDS = 30
_JOINING_SECONDS = 3600
_KEEP_ALIVE_SECONDS = 1.0


class Cluster(NamedTuple):
    """One of several processes that share a study, for `run`.

    `coordinator` is where process 0 listens, as "host:port", and `process_id` counts from 0.
    """

    coordinator: str
    processes: int
    process_id: int

    def join(self) -> None:
        """Must come before JAX's first computation."""
        processes = checks.whole("processes", self.processes, "[1, 1e5]")
        process_id = checks.whole("The process id", self.process_id, f"[0, {processes})")
        host, _, port = self.coordinator.rpartition(":")
        if not host or not port.isdecimal():
            raise InputError(f"The coordinator must be host:port, not {self.coordinator!r}.")
        jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
        # JAX would otherwise listen on every interface, and guess addresses from the environment.
        jax.distributed.initialize(
            self.coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=self.coordinator,
            initialization_timeout=_JOINING_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )


class _Order(NamedTuple):
    """A stretch of a cell's replicates. An empty one means: wait, or if it is the `last`, leave."""

    cell: int = 0
    start: int = 0
    stop: int = 0
    chunk_size: int = 0
    last: bool = False


def _number(cell: Cell) -> int:
    return int(cell.key[:_KEY_DIGITS], 16)


@functools.cache
def _gathering() -> Callable[[np.ndarray], np.ndarray]:
    """Stacks a row from every device. The mesh is a simulation's, so that both use the same connections."""
    mesh, rows = Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows")
    stack = functools.partial(lax.all_gather, axis_name="rows", tiled=True)
    stacked = jax.jit(
        jax.shard_map(stack, mesh=mesh, in_specs=rows, out_specs=PartitionSpec(), check_vma=False)
    )

    def gather(row: np.ndarray) -> Any:
        own = np.tile(row, (jax.local_device_count(), 1))
        with jax.enable_x64(True):
            shared = jax.make_array_from_process_local_data(NamedSharding(mesh, rows), own)
            return jax.device_get(stacked(shared))

    return gather


class Team:
    """The devices that simulate. The leader announces each stretch of replicates, and all run it together.

    Once any process sets `stop`, the next announcement sets it in all.
    """

    def __init__(self) -> None:
        self.is_shared = jax.process_count() > 1
        self.leads = jax.process_index() == 0
        self.devices = jax.devices() if self.is_shared else local_devices()
        self.stop = threading.Event()
        self._turn = threading.Lock()  # collectives must start in the same order everywhere
        self._ended = threading.Event()

    def round_size(self, setup: Setup) -> int:
        """The replicates that keep every core and device busy once."""
        devices = self.devices[:1] if setup.plan.host_work else self.devices
        return setup.plan.chunk_size * len(devices) * worker_count(setup.plan, devices)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Lets the followers wait for as long as the leader takes. Enter it right after joining."""
        # The first collective makes the connections, and allows the processes only 30 seconds to meet.
        self._announce(_Order())
        if self.is_shared and self.leads:
            threading.Thread(target=self._keep_alive, daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()

    def _keep_alive(self) -> None:
        # Later collectives time out too, and a search can take days. A lost process fails the next stretch.
        with suppress(jax.errors.JaxRuntimeError, ValueError):
            while not self._ended.wait(_KEEP_ALIVE_SECONDS):
                with self._turn:
                    self._announce(_Order())

    def summaries(self, cell: Cell, setup: Setup, replicates: range) -> Iterator[Summary]:
        summaries = setup.summaries(cell.arguments["seed"], replicates, self.devices)
        if not self.is_shared or setup.plan.host_work:  # the others would only repeat the host's work
            yield from summaries
            return
        with self._turn:
            if self._ended.is_set():
                raise InputError("The other processes have left.")
            self._announce(_Order(_number(cell), replicates.start, replicates.stop, setup.plan.chunk_size))
            yield from summaries

    def dismiss(self) -> None:
        with self._turn:
            self._announce(_Order(last=True))
            self._ended.set()

    def follow(self, study: Study) -> None:
        """Works until the leader is done."""
        cells = {_number(cell): cell for cell in study.cells.values()}
        while not (order := self._announce(_Order())).last:
            if not order.stop:
                continue
            if order.cell not in cells:
                raise InputError(
                    "This process has another study, module, data or version of jaxfdr than process 0."
                )
            cell = cells[order.cell]
            setup = cell.setup()
            if setup.plan.chunk_size != order.chunk_size:  # replicates would be skipped or counted twice
                raise InputError("This process has another kind or size of device than process 0.")
            for _ in setup.summaries(cell.arguments["seed"], range(order.start, order.stop), self.devices):
                pass

    def _announce(self, order: _Order) -> _Order:
        """The leader's order, whatever a follower passes."""
        if not self.is_shared or self._ended.is_set():
            return order
        rows = _gathering()(np.array([*order, self.stop.is_set()], np.int64))
        if rows[:, -1].any():
            self.stop.set()
        return _Order(*rows[[device.process_index for device in self.devices].index(0), :-1].tolist())
