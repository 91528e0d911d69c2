"""Spreads a study's simulations over several processes. Process 0 leads, and alone touches the folder."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.montecarlo.moments import Summary
from jaxfdr.montecarlo.runner import worker_count
from jaxfdr.montecarlo.simulation import Setup
from jaxfdr.runtime import local_devices
from jaxfdr.study.definition import Cell, Study

_KEY_DIGITS = 15  # as many hexadecimal digits as fit an int64
_HEARTBEAT_SECONDS = 30


class Cluster(NamedTuple):
    """Where process 0 listens, as "host:port"; how many processes there are; and which one this is."""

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
        # JAX would otherwise listen on every interface, and guess addresses from the environment.
        jax.distributed.initialize(
            self.coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=self.coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )


class _Order(NamedTuple):
    """A stretch of a cell's replicates. One that stops at 0 ends the run."""

    cell: int = 0
    start: int = 0
    stop: int = 0


def _number(cell: Cell) -> int:
    return int(cell.key[:_KEY_DIGITS], 16)


class Team:
    """The devices that simulate. The leader announces each stretch of replicates, and all run it together."""

    def __init__(self) -> None:
        self.is_shared = jax.process_count() > 1
        self.leads = jax.process_index() == 0
        self.devices = jax.devices() if self.is_shared else local_devices()

    def round_size(self, setup: Setup) -> int:
        """The replicates that keep every core and device busy once."""
        return setup.plan.chunk_size * len(self.devices) * worker_count(setup.plan, self.devices)

    def summaries(self, cell: Cell, setup: Setup, replicates: range) -> Iterator[Summary]:
        self._announce(_Order(_number(cell), replicates.start, replicates.stop))
        return setup.summaries(cell.arguments["seed"], replicates, self.devices)

    def dismiss(self) -> None:
        self._announce(_Order())

    def follow(self, study: Study) -> None:
        """Works until the leader is done."""
        cells = {_number(cell): cell for cell in study.cells.values()}
        while (order := self._announce(_Order())).stop:
            if order.cell not in cells:
                raise InputError(
                    "This process has another study, module or version of jaxfdr than process 0."
                )
            cell = cells[order.cell]
            for _ in cell.setup().summaries(
                cell.arguments["seed"], range(order.start, order.stop), self.devices
            ):
                pass

    def _announce(self, order: _Order) -> _Order:
        """The leader's order, whatever a follower passes."""
        if not self.is_shared:
            return order
        return _Order(*multihost_utils.broadcast_one_to_all(np.array(order, np.int64)).tolist())
