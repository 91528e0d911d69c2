"""The shapes in which replicates run. They set speed and memory, and never change a draw."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxfdr.core.errors import InputError
from jaxfdr.numerics.draws import ROW_MULTIPLE, tile_count
from jaxfdr.numerics.kernels import one_kernel

MOST_STORED_TESTS = 1 << 24
MOST_STREAM_TESTS = 10**9
FEW_TESTS = ROW_MULTIPLE  # they fit in the shortest tile
SUMMED_ROWS = 8  # a sum vectorises on a CPU only if it is short enough to be unrolled
_UNROLLED_STEPS = 16
_FUSES = True  # the benchmarks turn it off, to compare
_FEW_STREAMS = 4  # they leave most of a vector empty, and run sooner one to a core
_STAGED_TESTS = 1 << 17
LONGEST_ORDERED_CHUNK = 1 << 14
_KNOTS_A_PASS = 256
_ASSUMED_MEMORY = 8 << 30  # a small card's; the runner halves a batch that does not fit


class Demand(NamedTuple):
    """What a replicate holds: the `tests` that the model draws, and the most `tail_nulls` after them.

    Batteries need up to `stored` of these at once, and streams none.
    It `is_drawn_at_once` if no test's draw waits for the one before.
    """

    tests: int
    tail_nulls: int
    stored: int
    has_streams: bool = False
    has_large_state: bool = False
    is_drawn_at_once: bool = False


class Tiles(NamedTuple):
    """How many tiles the model's tests fill, and how many the tail path's nulls."""

    tests: int
    tail_nulls: int


class Layout(NamedTuple):
    """A block is `lanes` replicates side by side, drawn in tiles of `rows` tests.

    Batteries store up to `capacity` tests of each replicate. `unroll` rows of a scan share a launch.
    `tiles` fixes the loops' lengths in the compiled code; without it they follow the job's numbers.
    With `one_block`, a chunk is no more than a block.
    A `fused` layout spares an accelerator's memory: it bins the scores, and tallies a stream step by step.
    With `by_factor`, replicates whose common factors are alike share a block.
    """

    lanes: int
    rows: int
    capacity: int
    unroll: int = 1
    tiles: Tiles | None = None
    one_block: bool = False
    on_accelerator: bool = False
    fused: bool = False
    by_factor: bool = False

    @property
    def partial(self) -> tuple[int, int]:
        """The shape of running sums over tiles."""
        return 1 if self.on_accelerator else self.rows // SUMMED_ROWS, self.lanes

    def kernel(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`one_kernel`, for the shapes of a CPU."""
        return function if self.on_accelerator else one_kernel(function)

    def ordered_by_factor(self) -> "Layout":
        """`by_factor`, where that saves more than the sorting costs."""
        return self._replace(by_factor=not self.on_accelerator and self.lanes > 1 and self.capacity >= 4096)

    def halved(self) -> "Layout":
        """A layout for the same chunks, in half the memory."""
        return self._replace(lanes=self.lanes // 2, one_block=False)

    def deepened(self) -> "Layout":
        """A layout for the same chunks in the same memory, with more room for each replicate."""
        factor = min(self.lanes, 16)
        return self._replace(lanes=self.lanes // factor, capacity=self.capacity * factor, one_block=False)

    def test_tiles(self, tests: Any) -> Any:
        """The tiles to draw for that many of the model's tests."""
        return self.tiles.tests if self.tiles else tile_count(tests, self.rows)

    @property
    def stored_tiles(self) -> int:
        """The tiles that the stored tests have room for."""
        if not self.capacity:
            return 0
        # Signals and nulls each end on a tile of their own, which may take one tile more.
        return sum(self.tiles) if self.tiles else self.capacity // self.rows + 1


def _next_power(size: int, base: int, smallest: int) -> int:
    while smallest < size:
        smallest *= base
    return smallest


def _round_up(count: int, bits: int) -> int:
    """The least number from `count` up that has only `bits` leading binary digits."""
    step = 1 << max(count.bit_length() - bits, 0)
    return tile_count(count, step) * step


def require_storable(stored: int) -> None:
    """Refuses a battery that is too large to hold."""
    if stored > MOST_STORED_TESTS:
        raise InputError(
            f"A replicate would need {stored:.3g} tests in memory, past the limit of {MOST_STORED_TESTS:,}; "
            "use a smaller n, fewer signals or a stricter level."
        )


def choose_layout(n: int, demand: Demand, replicates: int, device: Any) -> Layout:
    """The layout for a model of n tests.

    The classes are coarse, so that a sweep over q, count or n seldom needs a second compilation.
    """
    require_storable(demand.stored)
    if demand.has_streams and n > MOST_STREAM_TESTS:
        raise InputError(f"A stream can have at most {MOST_STREAM_TESTS:,} tests, not {n:,}.")
    if device.platform != "cpu":
        return _accelerator_layout(n, demand, replicates, _memory_of(device))
    return _stream_layout(demand, replicates) if demand.has_streams else _battery_layout(n, demand)


def _capacity(demand: Demand) -> int:
    if not demand.stored:
        return 0
    # Each chunk clears its storage, which takes long enough to matter once that is large.
    return _next_power(demand.stored, 4 if demand.stored <= 1 << 16 else 2, 4096)


def _battery_layout(n: int, demand: Demand) -> Layout:
    # Each pass has a fixed cost, which many lanes share. Longer batteries take fewer, to stay in the cache.
    if demand.tests == n <= FEW_TESTS and not demand.tail_nulls:
        return Layout(256, FEW_TESTS, FEW_TESTS, tiles=Tiles(1, 0))
    if n <= 256:
        return Layout(256, 16, 512)
    capacity = _capacity(demand)
    if capacity <= 4096:
        return Layout(128, 32, capacity)
    return Layout(16, 128, capacity) if capacity <= 1 << 17 else Layout(1, 8192, capacity)


def _stream_layout(demand: Demand, replicates: int) -> Layout:
    # Each step of a stream has a fixed cost too. Long streams take fewer lanes, so that a few replicates
    # still reach every core and a block ends soon enough to be interrupted.
    if demand.tests <= 1 << 14:
        lanes = 128 if demand.has_large_state else 256
    elif replicates <= _FEW_STREAMS and not demand.stored:
        return Layout(1, 4096, 0, one_block=True)
    else:
        lanes = 128 if demand.tests <= 1 << 22 and replicates > 32 else 16
    capacity = _capacity(demand)
    lanes = min(lanes, MOST_STORED_TESTS // max(capacity, 1))
    return Layout(lanes, 16 if lanes > 128 else min(4096 // lanes, 512), capacity)


def _memory_of(device: Any) -> int:
    """Some allocators, such as the platform's, report no limit."""
    limit = (device.memory_stats() or {}).get("bytes_limit") or 0
    return int(limit) if limit > 0 else _ASSUMED_MEMORY


def _accelerator_layout(n: int, demand: Demand, replicates: int, memory: int) -> Layout:
    # A stored test takes 12 bytes, two chunks are in flight, and working arrays need room as well.
    fitting = _next_power(memory // (192 * max(demand.stored, 256)), 2, 1)
    # 2^18 lanes fill a card. More save launches, but would make a long stream's chunk slow to interrupt.
    lanes = min(fitting, _next_power(replicates, 4, 256), 1 << 20 if demand.tests <= 4096 else 1 << 18)
    rows = ROW_MULTIPLE
    if demand.stored:  # a tile of 2^23 tests outlasts its launch
        rows = max(rows, min((1 << 23) // lanes, _next_power(demand.stored, 2, 1) // 8))
    # A GPU asks the host after every turn of a loop, unless the compiler knows its length.
    # The tail path's lengths move with q and the signals, so they come in coarser steps.
    tiles = Tiles(
        _round_up(tile_count(demand.tests, rows), bits=4 if demand.tests == n else 1),
        _round_up(tile_count(demand.tail_nulls, rows), bits=1),
    )
    capacity = sum(tiles) * rows if demand.stored else 0
    # Most of the tail path's few scores reach some cutoff, and to bin a score costs several counts of it.
    fused = _FUSES and demand.tests == n and not demand.tail_nulls
    if fused and demand.is_drawn_at_once and not demand.has_streams:
        # A single tile is stored by the kernel that draws it.
        rows, tiles = capacity, Tiles(1, 0)
    return Layout(
        lanes, rows, capacity, _UNROLLED_STEPS, tiles, one_block=True, on_accelerator=True, fused=fused
    )


def staged_layout(n: int, device: Any) -> Layout:
    """For blocks that Python steps through: long enough to outlast its overhead, and with no spare rows."""
    require_storable(n)
    lanes = min(_next_power(_STAGED_TESTS // n, 2, 1), 2048)
    lanes = max(lanes, 32) if n <= 1 << 15 else ROW_MULTIPLE if n <= 1 << 16 else 1
    rows = max(ROW_MULTIPLE, min(8192 // lanes, _next_power(n // 8, 2, 1)))
    tiles = Tiles(tile_count(n, rows), 0)
    return Layout(lanes, rows, tiles.tests * rows, tiles=tiles, on_accelerator=device.platform != "cpu")


def counting_layout(groups: int, passes: int, replicates: int, device: Any) -> Layout:
    """For the counts path: a row for each group, and room for the knots of that many passes, if any."""
    capacity = _next_power(_KNOTS_A_PASS * passes, 2, 16) if passes else 0
    size = 32 * groups * max(capacity, 16)
    if device.platform == "cpu":
        return Layout(
            min(_next_power(512 // groups, 2, 32), _next_power((1 << 26) // size, 2, 1)), groups, capacity
        )
    lanes = min(
        _next_power(_memory_of(device) // (16 * size), 2, 1), _next_power(replicates, 4, 256), 1 << 18
    )
    return Layout(lanes, groups, capacity, one_block=True, on_accelerator=True)


def interactive_layout(entries: int, device: Any) -> Layout:
    """For an interactive model whose state has that many entries. Only the lanes and unrolling matter."""
    if device.platform == "cpu":
        return Layout(16 if entries <= 1 << 20 else 1, 16, 0)
    fitting = _next_power(_memory_of(device) // (256 * entries), 2, 1)
    return Layout(min(fitting, 1 << 14), 16, 0, _UNROLLED_STEPS, one_block=True, on_accelerator=True)
