"""A stream that is fed as its tests happen."""

import dataclasses
import heapq
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.spec import is_built_in, with_array_leaves
from jaxfdr.data import live_files
from jaxfdr.data.precision import restore_ties, rounding_of
from jaxfdr.numerics.runtime import sequential_float64
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.batched import Batched
from jaxfdr.procedures.overlap import Overlapping
from jaxfdr.procedures.vetting import require_levels, require_stream

Name = str | int


@jax.jit
def _readings(rule: Any, state: Any, rejected: Any = False) -> tuple[Any, jax.Array]:
    # One array, as each transfer costs about as much as the test.
    return state, jnp.stack([rule.level(state), rule.wealth(state), rejected])


@jax.jit
def _tested(rule: Stream, state: Any, pvalue_and_least: Any) -> tuple[Any, jax.Array]:
    state, decision = rule.step(state, *pvalue_and_least)
    return _readings(rule, state, decision.rejected)


@jax.jit
def _started(rule: Overlapping, state: Any) -> tuple[Any, jax.Array]:
    return _readings(rule, rule.started(state, rule.level(state)))


@jax.jit
def _finished(rule: Overlapping, state: Any, since: Any, level_and_pvalue: Any) -> tuple[Any, jax.Array]:
    return _readings(rule, rule.finished(state, since, *level_and_pvalue))


_tied = jax.jit(Stream.tied)
_tested_batch = jax.jit(Batched.step)


def _is_missing(pvalue: Any) -> bool:
    return pvalue is None or (isinstance(pvalue, float | np.floating) and math.isnan(pvalue))


def _roomy(count: int) -> int:
    """0, 64, 256 and so on: sizes grow by leaps, as each compiles anew."""
    return max(64, 4 ** (((count - 1).bit_length() + 1) // 2)) if count else 0


class LiveStream:
    """Holds a stream procedure between tests. `level` is that of the next test, or the next full batch."""

    def __init__(self, procedure: Stream | Batched) -> None:
        self.procedure: Any = procedure if isinstance(procedure, Batched) else require_stream(procedure)
        self.tests = self.rejections = 0
        #: The number and the level of each test that has started and not finished, oldest first.
        self._pending: dict[Name, tuple[int, float]] = {}
        #: A heap of the results that a lag still hides: (known after, number, level, p-value).
        self._held: list[tuple[int, int, float, float]] = []
        self._overlaps = isinstance(procedure, Overlapping)
        # Asked once, as a call of a procedure's method costs as much as a test.
        self._delay = procedure.room if isinstance(procedure, Overlapping) else 0
        self._has_end = self._delay or getattr(procedure, "gamma", None) is not None
        #: The state can take the results of this many latest tests, and this many tests in all.
        self._sizes = 0, 0
        self._state: Any = None
        with sequential_float64():
            rule = procedure.undelayed() if isinstance(procedure, Overlapping) else procedure
            self._rule = jax.device_put(with_array_leaves(rule))
            self._keep(*_readings(self._rule, self._rule.init()))

    @property
    def pending(self) -> dict[Name, float]:
        """The level of each test that has started and not finished, by its name."""
        return {name: level for name, (_, level) in self._pending.items()}

    def test(self, pvalue: float | None) -> bool:
        """Whether `pvalue` is rejected. A missing one (None or NaN) is no test, and changes nothing."""
        if _is_missing(pvalue):
            return False
        self._require_next_test()
        value = self._checked(pvalue, self.tests + 1)
        with sequential_float64():
            if self._delay:
                return self._finish(*self._start(), value)
            return self._test(value)

    def start(self, name: Name) -> float:
        """Starts a test whose p-value comes later, and gives its level. `name` is a string or an int."""
        if isinstance(name := name.item() if isinstance(name, np.generic) else name, bool | float):
            raise InputError(f"A test's name must be a string or an int, not {name}.")
        if checks.instance("A test's name", name, Name, "a string or an int") in self._pending:
            raise InputError(f"The test {brief(name)} has already started.")
        self._require_next_test()
        with sequential_float64():
            self._pending[name] = self._start() if self._overlaps else (self.tests + 1, self.level)
        return self._pending[name][1]

    def finish(self, name: Name, pvalue: float | None) -> bool:
        """Whether a started test is rejected. A missing p-value abandons it, and it stays paid for."""
        if not isinstance(name, Name | np.integer) or name not in self._pending:
            raise InputError(
                f"No test {brief(name)} is pending; those that are: {brief(list(self._pending))}."
            )
        number, level = self._pending[name]
        value = None if _is_missing(pvalue) else self._checked(pvalue, number)
        del self._pending[name]
        if value is None:
            return False
        with sequential_float64():
            return self._finish(number, level, value) if self._overlaps else self._test(value)

    def test_batch(self, pvalues: Any) -> np.ndarray:
        """Which of the next batch's p-values are rejected. It may be short; a missing one is no test."""
        rule = checks.instance("The procedure of test_batch", self.procedure, Batched, "one such as BatchBH")
        if (given := checks.flat_array(pvalues)) is None:
            raise InputError(f"A batch must be a flat list of p-values, not {brief(pvalues)}.")
        present = np.flatnonzero([not _is_missing(each) for each in given])
        if len(present) > rule.size:
            raise InputError(f"A batch of {rule} holds at most {rule.size:,} tests, not {len(present):,}.")
        rejected, least = np.zeros(len(given), bool), np.full(rule.size, np.nan)
        if len(present):
            rule.require_shares(int(self._state.batch))
            least[: len(present)] = [self._checked(given[k], self.tests + k + 1)[1] for k in present.tolist()]
            with sequential_float64():
                state, decision = _tested_batch(self._rule, self._state, least, np.int32(len(present)))
                self._keep(*_readings(self._rule, state))
            rejected[present] = least[: len(present)] <= float(decision.cutoff)
            self.tests += len(present)
            self.rejections += int(rejected.sum())
        return rejected

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the stream as JSON, pending tests included. A failed write leaves an earlier file whole."""
        live_files.write(path, self.__getstate__())

    @staticmethod
    def load(path: str | os.PathLike[str], procedure: Stream | Batched | None = None) -> "LiveStream":
        """Goes on from a saved stream. A `procedure` that holds code of your own must be given again."""
        stream = LiveStream.__new__(LiveStream)
        with live_files.read(path, procedure) as saved:
            stream.__setstate__(saved)
        return stream

    def __getstate__(self) -> dict[str, Any]:
        names = "procedure", "tests", "rejections", "_state", "_pending", "_held", "_sizes"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        # Building the procedure again gives it the fields that its class has gained since.
        procedure = saved["procedure"]
        LiveStream.__init__(self, dataclasses.replace(procedure) if is_built_in(procedure) else procedure)
        self.tests, self.rejections = saved["tests"], saved["rejections"]
        self._pending, self._held = dict(saved.get("_pending", {})), sorted(saved.get("_held", []))
        with sequential_float64():
            self._widen(*saved.get("_sizes", (0, 0)))
            blanks, structure = jax.tree.flatten(self._state)
            pairs = zip(jax.tree.leaves(saved["_state"]), blanks, strict=True)
            leaves = [np.array(value, like.dtype).reshape(like.shape) for value, like in pairs]
            self._keep(*_readings(self._rule, jax.tree.unflatten(structure, leaves)))

    def _require_next_test(self) -> None:
        name = type(self.procedure).__name__
        if isinstance(self.procedure, Batched):
            raise InputError(f"{name} decides on a whole batch at once; use test_batch.")
        if self._pending and not self._overlaps:
            raise InputError(
                f"{name} needs each result before the next test; finish {brief(next(iter(self._pending)))}."
            )
        if self._has_end:
            self.procedure.require_length(self.tests + 1)
        require_levels(self.procedure, np.array([self.level]), self.tests + 1)

    def _checked(self, pvalue: Any, number: int) -> np.ndarray:
        """A p-value, and the least that it was before rounding."""
        value = checks.real(f"The p-value of test {number}", pvalue, "[0, 1]")
        rounding = rounding_of(np.asarray(pvalue).dtype)
        value = restore_ties(self.procedure, value, rounding)
        return np.array([value, value * (1 - rounding)])

    def _test(self, pvalue_and_least: np.ndarray) -> bool:
        self._make_room(overlapping=bool(self._pending))
        rejected = self._keep(*_tested(self._rule, self._state, pvalue_and_least))
        self.tests += 1
        self.rejections += rejected
        return rejected

    def _start(self) -> tuple[int, float]:
        level = self.level
        self._make_room(overlapping=True)
        self._keep(*_started(self._rule, self._state))
        self.tests += 1
        self._release()
        return self.tests, level

    def _finish(self, number: int, level: float, pvalue_and_least: np.ndarray) -> bool:
        pvalue = float(_tied(pvalue_and_least[0], np.float64(level), pvalue_and_least[1]))
        heapq.heappush(self._held, (self.procedure.known_after(number), number, level, pvalue))
        self._release()
        self.rejections += (rejected := bool(self.procedure.rejects(pvalue, level)))
        return rejected

    def _release(self) -> None:
        """Tells the rule the results that the next test may know of."""
        while self._held and self._held[0][0] <= self.tests:
            _, number, *result = heapq.heappop(self._held)
            self._keep(*_finished(self._rule, self._state, np.int32(self.tests - number), np.array(result)))

    def _make_room(self, overlapping: bool) -> None:
        """Lets the state take one more test, and still the result of the oldest that it waits for."""
        if self._overlaps and (overlapping or self.tests + 2 > self._sizes[1]):
            oldest = next(iter(self._pending.values()), (self.tests + 1,))[0]
            room = overlapping * max(self.tests + 2 - oldest, self._delay)
            self._widen(max(self._sizes[0], _roomy(room)), _roomy(self.tests + 2))

    def _widen(self, room: int, tests: int) -> None:
        if (room, tests) != self._sizes:
            self._state = jax.tree.map(np.asarray, self._rule.widened(self._state, room, tests))
            self._sizes = room, tests

    def _keep(self, state: Any, readings: jax.Array) -> bool:
        """Stores what a step gave, and returns its decision."""
        # As NumPy values, the state keeps its precision through a pickle.
        self._state = jax.tree.map(np.asarray, state)
        self.level, self.wealth, rejected = np.asarray(readings).tolist()
        return bool(rejected)

    def __repr__(self) -> str:
        pending = f", {len(self._pending)} pending" if self._pending else ""
        counts = f"{self.rejections} of {self.tests} rejected{pending}"
        return f"{self.procedure}: {counts}, next level {self.level:.4g}"
