"""Streams that can start a test before the earlier ones have finished.

As in Zrnic, Ramdas and Jordan (2021), a test whose result is unknown counts as the costliest miss. The same
device serves local dependence: a test is not told the results that its own p-value may depend on.
"""

import dataclasses
from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import checked
from jaxfdr.procedures.base import Stream

LONGEST_DELAY = 100_000


def _whole_numbers(name: str, value: Any, interval: str) -> np.ndarray:
    numbers = checks.vector(name, value, interval)
    if len(broken := np.flatnonzero(numbers % 1)):
        raise InputError(f"{name}[{broken[0]}] must be a whole number, not {numbers[broken[0]]}.")
    numbers = numbers.astype(np.int64)
    numbers.flags.writeable = False
    return numbers


def _lag(name: str, value: Any) -> int | np.ndarray | None:
    interval = f"[0, {LONGEST_DELAY}]"
    if checks.flat_array(value) is not None:
        return _whole_numbers(name, value, interval)
    return checks.optional(name, value, checks.whole, interval) or None


def _finish(name: str, value: Any) -> np.ndarray:
    finish = _whole_numbers(name, value, "[0, 1e15]")
    if len(early := np.flatnonzero(finish <= np.arange(len(finish)))):
        raise InputError(
            f"{name} has test {early[0] + 1} finish at {finish[early[0]]}, "
            "before it starts; tests count from 1."
        )
    return finish


class _Calendar(NamedTuple):
    """When each test ends; the tests, from 0, in that order; and how many are known once t have started."""

    ends: Any
    order: Any
    known: Any


class _Waiting(NamedTuple):
    """The rule's own state, and a ring with the level and the p-value of each of the latest tests.

    Under a constant lag, the `oldest` of them is kept apart. Under a calendar, whose rows may be missing
    tests, the ring also has how many tests were `made` up to each.
    """

    inner: Any
    ring: Array
    row: Array
    oldest: Any = None
    made: Any = None


class Overlapping(Stream):
    """Splits a step in two: a test is `started`, and later `finished`.

    With `lag`, a test is not told of that many before it. With `finish`, test i is known from test
    finish[i] + 1 on, counting from 1. The methods that a rule defines take many streams along a last axis.
    """

    lag: Any = checked(_lag, default=None, kw_only=True)
    finish: Any = checked(checks.optional, _finish, default=None, kw_only=True)
    _calendar: _Calendar | None = eqx.field(default=None, kw_only=True, repr=False)
    _room: int = eqx.field(default=0, kw_only=True, repr=False, static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if checks.is_traced((self.lag, self.finish)):
            if not self._room:
                raise InputError(f"{type(self).__name__}'s lag and finish set shapes, so cannot be traced.")
            return
        self._calendar, self._room = None, self.lag + 1 if isinstance(self.lag, int) else 0
        if (ends := self._ends()) is not None:
            order = np.argsort(ends, kind="stable")
            known = np.searchsorted(ends[order], np.arange(len(ends) + 1), "right")
            # A result that comes after the last test is never handed over, so it needs no room.
            delay = int((ends - np.arange(1, len(ends) + 1))[ends <= len(ends)].max(initial=0))
            if delay > LONGEST_DELAY:
                raise InputError(f"A result can be at most {LONGEST_DELAY:,} tests late, not {delay:,}.")
            self._calendar, self._room = _Calendar(ends, order, known), delay + 1

    def _ends(self) -> np.ndarray | None:
        """The last test that is not told of each, if a setting has a value for each test."""
        lengths = {len(each) for each in (self.lag, self.finish) if np.ndim(each)}
        if len(lengths) > 1:
            raise InputError(f"{type(self).__name__}'s lag and finish must be of one length.")
        if not lengths:
            return None
        tests = np.arange(1, lengths.pop() + 1)
        ends = np.zeros_like(tests)
        np.maximum.at(ends, np.maximum(tests - (0 if self.lag is None else self.lag), 1) - 1, tests)
        return np.maximum(np.maximum.accumulate(ends), 0 if self.finish is None else self.finish)

    @abstractmethod
    def opening(self) -> Any:
        """The rule's own state before the first test."""

    @abstractmethod
    def next_level(self, inner: Any) -> Array:
        """`level`, from the rule's own state."""

    @abstractmethod
    def unspent(self, inner: Any) -> Array:
        """`wealth`, from the rule's own state."""

    @abstractmethod
    def started(self, inner: Any, level: Array) -> Any:
        """The state once a test at `level` is paid for."""

    @abstractmethod
    def finished(self, inner: Any, since: Any, level: Array, pvalue: Array) -> Any:
        """The state once a test's result is known, `since` more having started. A NaN changes nothing."""

    def tested(self, inner: Any, level: Array, pvalue: Array) -> Any:
        """The state after a test whose result is known at once."""
        return self.finished(self.started(inner, level), 0, level, pvalue)

    def widened(self, inner: Any, room: int, tests: int = 0) -> Any:
        """The same state, able to take the result of any of the latest `room` tests, and `tests` in all."""
        return inner

    def undelayed(self) -> "Overlapping":
        """The rule whose state is the `inner` one, for a caller who keeps the calendar."""
        return dataclasses.replace(self, lag=None, finish=None)

    def known_after(self, test: int) -> int:
        """How many tests must have started before the result of this one may be used."""
        return test + (self.lag or 0) if self._calendar is None else int(self._calendar.ends[test - 1])

    @property
    def room(self) -> int:
        """A result arrives while its test is among this many latest ones. It is 0 without delays."""
        return self._room

    @property
    def is_delayed(self) -> bool:
        return self._room > 0

    @property
    def broadcasts(self) -> bool:  # type: ignore[override]
        return self.is_delayed

    def require_length(self, n: int) -> None:
        if self._calendar is not None and n > (length := len(self._calendar.order)):
            name = "lag" if self.finish is None else "finish"
            raise InputError(f"{type(self).__name__}'s {name} covers {length:,} tests, but there are {n:,}.")

    def init(self) -> Any:
        if not self.is_delayed:
            return self.opening()
        inner, row = self.widened(self.opening(), self._room), jnp.uint32(0)
        if self._calendar is None:
            return _Waiting(inner, jnp.full((self._room - 1, 2), jnp.nan), row, oldest=jnp.full(2, jnp.nan))
        return _Waiting(inner, jnp.zeros((self._room, 3)), row, made=jnp.zeros(()))

    def level(self, state: Any) -> Array:
        return self.next_level(state.inner if self.is_delayed else state)

    def wealth(self, state: Any) -> Array:
        return self.unspent(state.inner if self.is_delayed else state)

    def update(self, state: Any, level: Array, pvalue: Array) -> Any:
        if not self.is_delayed:
            return self.tested(state, level, pvalue)
        inner = self.started(state.inner, level)
        if self._calendar is not None:
            return self._next_row(state._replace(inner=inner, made=state.made + 1), level, pvalue)
        ring, row = _written(state, level, pvalue)
        inner = self.finished(inner, self._room - 1, *state.oldest)
        return _Waiting(inner, ring, state.row + 1, oldest=_entry(ring, row + 1))

    @property
    def counts_rows(self) -> bool:
        return self._calendar is not None

    def after_missing(self, state: Any) -> Any:
        if self._calendar is None:
            return state
        return self._next_row(state, jnp.zeros_like(state.made), jnp.full_like(state.made, jnp.nan))

    def _next_row(self, state: _Waiting, level: Array, pvalue: Array) -> _Waiting:
        """Puts a test in the ring, and hands the rule those that the calendar now makes known."""
        ring, row = _written(state, level, pvalue, state.made)
        _, order, known = jax.tree.map(jnp.asarray, self._calendar)
        first, last = (known.at[row + step].get(mode="clip") for step in (0, 1))

        def result(place: Array) -> Array:
            return _entry(ring, order.at[place].get(mode="clip").astype(jnp.uint32))

        def hand_over(place: Array, carry: Any) -> Any:
            inner, (level, pvalue, made) = carry
            return self.finished(inner, (state.made - made).astype(jnp.int32), level, pvalue), result(
                place + 1
            )

        inner, _ = lax.fori_loop(first, last, hand_over, (state.inner, result(first)))
        return _Waiting(inner, ring, state.row + 1, made=state.made)


def _written(state: _Waiting, *entry: Array) -> tuple[Array, Array]:
    """The ring with an entry for this row; and the row, which is the same for all streams."""
    row = jnp.ravel(state.row)[0]
    place = lax.rem(row, np.uint32(len(state.ring)))
    return lax.dynamic_update_index_in_dim(state.ring, jnp.stack(entry, dtype=float), place, 0), row


def _entry(ring: Array, row: Array) -> Array:
    return lax.dynamic_index_in_dim(ring, lax.rem(row, np.uint32(len(ring))), keepdims=False)
