"""Spreads a slow Python function over the cores, which takes processes: threads would wait for each other."""

import inspect
import sys
import threading
import time
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

import numpy as np

from jaxfdr.core.functions import is_users, references
from jaxfdr.core.host_calls import HostCall, call_pickled
from jaxfdr.numerics.runtime import core_count

#: Processes take about a second to start, so they serve only work that would take longer than this.
LONG_SECONDS = 3.0
_LEAST_SECONDS_A_TEST = 2e-8  # below this, sending the tests costs as much as is saved
_PIECE_SECONDS = 0.1
_ONE_THREAD_EACH = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# One call at a time in this process, as a function may keep a buffer or a count between calls.
_alone = threading.RLock()

Results = tuple[np.ndarray, ...]


class Spreader:
    """Makes a `HostCall` for that many replicates: here at first, and in workers if that is safe and pays.

    It is safe if the function changes nothing that it refers to, and gives the same results there as here.
    """

    def __init__(self, call: HostCall, replicates: int, stopped: threading.Event) -> None:
        self.call = call
        self.stopped = stopped
        self.replicates = replicates
        self._piece = 1
        self._seconds: list[float] = []  # for one replicate, in the latest pieces
        self._is_settled = core_count() == 1
        self._pickled: bytes | None = None

    def __call__(self, method: str, replicates: range, *arrays: np.ndarray) -> list[np.ndarray]:
        whole: tuple[Any, ...] = replicates, *arrays

        def rows(start: int, count: int) -> tuple[Any, ...]:
            return tuple(each[start : start + count] for each in whole)

        pieces: list[Results] = []
        done = 0
        with _alone:
            while done < len(replicates) and self._pickled is None:
                self._raise_if_stopped()
                pieces.append(
                    (self._try_workers if self._would_pay else self._here)(method, rows(done, self._piece))
                )
                done += len(pieces[-1][0])
        size = min(self._piece, 1 + (len(replicates) - done) // core_count())
        futures = [
            _there(self._pickled, method, rows(start, size)) for start in range(done, len(replicates), size)
        ]
        try:
            for future in futures:
                self._raise_if_stopped()
                pieces.append(future.result())
        finally:
            for future in futures:
                future.cancel()
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]

    def _raise_if_stopped(self) -> None:
        """A slow function's chunk can take minutes, and an interrupt should not wait for it."""
        if self.stopped.is_set():
            raise CancelledError

    @property
    def _would_pay(self) -> bool:
        if self._is_settled or len(self._seconds) < 3:  # a first call may import
            return False
        return min(self._seconds) > max(LONG_SECONDS / self.replicates, _LEAST_SECONDS_A_TEST * self.call.n)

    def _here(self, method: str, arguments: tuple[Any, ...]) -> Results:
        started = time.perf_counter()
        found = getattr(self.call, method)(*arguments)
        self._seconds = [*self._seconds[-2:], (time.perf_counter() - started) / len(arguments[0])]
        self._piece = int(min(4 * self._piece, 1 + _PIECE_SECONDS / self._seconds[-1]))
        return found

    def _try_workers(self, method: str, arguments: tuple[Any, ...]) -> Results:
        self._is_settled = True
        before = _pickled(self.call)
        found = self._here(method, arguments)
        if before and before == _pickled(self.call):
            with suppress(Exception):  # whatever stops a worker, the function still runs here
                if all(map(np.array_equal, found, _there(before, method, arguments).result())):
                    self._pickled = before
        return found


def _pickled(call: HostCall) -> bytes | None:
    """The user's own code goes by value, as a worker's import would miss what has been set since."""
    import cloudpickle

    own = (
        each for each in references(call.function) if inspect.isfunction(each) or isinstance(each, ModuleType)
    )
    modules = {
        each if isinstance(each, ModuleType) else sys.modules.get(each.__module__)
        for each in own
        if is_users(each)
    }
    with ExitStack() as stack, suppress(Exception):  # an open file or a lock, say, cannot be pickled
        for module in filter(None, modules):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(call)
    return None


def _there(pickled: Any, method: str, arguments: tuple[Any, ...]) -> Future[Results]:
    from joblib.externals.loky import get_reusable_executor

    return get_reusable_executor(core_count(), env=_ONE_THREAD_EACH).submit(
        call_pickled, pickled, method, arguments
    )
