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
from jaxfdr.study.tasks import simulation_setup

_KEY_DIGITS = 15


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
            heartbeat_timeout_seconds=30,
        )


class Team:
    """The devices that simulate. The leader announces each stretch of replicates, and all run it together."""

    def __init__(self) -> None:
        self.is_shared, self.leads = jax.process_count() > 1, jax.process_index() == 0
        self.devices = jax.devices() if self.is_shared else local_devices()

    def round_size(self, setup: Setup) -> int:
        """The replicates that keep every core and device busy once."""
        return setup.plan.chunk_size * len(self.devices) * worker_count(setup.plan, self.devices)

    def summaries(self, cell: Cell, setup: Setup, replicates: range) -> Iterator[Summary]:
        self._announce(int(cell.key[:_KEY_DIGITS], 16), replicates.start, replicates.stop)
        return setup.summaries(cell.arguments["seed"], replicates, self.devices)

    def dismiss(self) -> None:
        self._announce(0, 0, 0)

    def follow(self, study: Study) -> None:
        """Works until the leader is done."""
        cells = {int(key[:_KEY_DIGITS], 16): cell for key, cell in study.cells.items()}
        while (order := self._announce(0, 0, 0))[2]:
            if order[0] not in cells:
                raise InputError(
                    "This process has another study, module or version of jaxfdr than process 0."
                )
            arguments = cells[order[0]].arguments
            for _ in simulation_setup(**arguments).summaries(
                arguments["seed"], range(*order[1:]), self.devices
            ):
                pass

    def _announce(self, *order: int) -> list[int]:
        if not self.is_shared:
            return list(order)
        return multihost_utils.broadcast_one_to_all(np.array(order, np.int64)).tolist()
