"""The shapes in which replicates run. They set speed and memory, and never change a draw."""

from typing import Any, NamedTuple

from jaxfdr.errors import InputError

MOST_STORED_TESTS = 1 << 24
MOST_STREAM_TESTS = 10**9
_SUMMED_ROWS = 8  # a sum vectorises on a CPU only if it is short enough to be unrolled


class Layout(NamedTuple):
    """A block is `lanes` replicates side by side, drawn in tiles of `rows` tests.

    Batteries store up to `capacity` tests of each replicate. `unroll` rows of a scan share a launch.
    """

    lanes: int
    rows: int
    capacity: int
    unroll: int = 1

    @property
    def partial(self) -> tuple[int, int]:
        """The shape of running sums over tiles."""
        return self.rows // _SUMMED_ROWS, self.lanes


def _next_power(size: int, base: int, smallest: int) -> int:
    while smallest < size:
        smallest *= base
    return smallest


def require_storable(stored: int) -> None:
    """Refuses a battery that is too large to hold."""
    if stored > MOST_STORED_TESTS:
        raise InputError(
            f"A replicate would need {stored:.3g} tests in memory, past the limit of {MOST_STORED_TESTS:,}; "
            "use a smaller n, fewer signals or a stricter level."
        )


def choose_layout(stored: int, stream_length: int, replicates: int, device: Any) -> Layout:
    """The layout for `stored` tests a replicate (0 without batteries) and a stream (0 without one).

    The classes are coarse, so that a sweep over q, count or n seldom needs a second compilation.
    """
    require_storable(stored)
    if stream_length > MOST_STREAM_TESTS:
        raise InputError(f"A stream can have at most {MOST_STREAM_TESTS:,} tests, not {stream_length:,}.")
    capacity = _next_power(stored, 4, 4096) if stored else 0
    if device.platform != "cpu":
        return _accelerator_layout(capacity, replicates, (device.memory_stats() or {})["bytes_limit"])
    if not stream_length:
        lanes = 128 if capacity <= 4096 else 16 if capacity <= 65536 else 1
        return Layout(lanes, 4096 // lanes if lanes == 128 else 8192 // lanes, capacity)
    # Each step of a stream has a fixed cost, which many lanes share. Long streams take fewer lanes,
    # so that a few replicates still reach every core and a block ends soon enough to be interrupted.
    lanes = 1024 if stream_length <= 16384 else 128 if stream_length <= 1 << 22 and replicates > 32 else 8
    lanes = min(lanes, MOST_STORED_TESTS // max(capacity, 1))
    return Layout(lanes, 16 if lanes > 128 else min(4096 // lanes, 512), capacity)


def _accelerator_layout(capacity: int, replicates: int, memory: int) -> Layout:
    # A stored test takes 8 bytes, two chunks are in flight, and working arrays need room as well.
    fitting = _next_power(memory // (128 * max(capacity, 256)), 2, 1)
    lanes = min(fitting, _next_power(replicates, 16, 256), 1 << 20)
    rows = min(max((1 << 23) // lanes, 16), capacity) if capacity > 4096 else 32
    return Layout(lanes, rows, capacity, unroll=16)


def regression_layout(entries: int, device: Any) -> Layout:
    """The layout for designs with that many entries. Only its lanes and unrolling matter."""
    if device.platform == "cpu":
        return Layout(16 if entries <= 1 << 20 else 1, 16, 0)
    fitting = _next_power((device.memory_stats() or {})["bytes_limit"] // (256 * entries), 2, 1)
    return Layout(min(fitting, 1 << 14), 16, 0, unroll=16)
