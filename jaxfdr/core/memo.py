"""Remembers the costly steps of a search. A search is deterministic, so replaying them resumes it."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

#: An iteration notes its state after each stretch this long. A note can cost more than a quick step.
STRETCH_SECONDS = 2.0

_active: ContextVar["Memo | None"] = ContextVar("memo", default=None)


def _name(inputs: tuple[Any, ...]) -> str:
    """Saved studies hold these names, so a step must keep the order and the types of its inputs."""
    parts = [each.tobytes().hex() if isinstance(each, np.ndarray) else repr(each) for each in inputs]
    return hashlib.sha256("|".join(parts).encode()).hexdigest()[:24]


def _pack(values: Any) -> list[Any]:
    # Mean vectors are mostly zeros, so only the rest is kept.
    values = np.asarray(values, float)
    places = np.flatnonzero(values)
    return [values.shape, places.tolist(), values.flat[places].tolist()]


def _unpack(entry: list[Any]) -> np.ndarray:
    shape, places, numbers = entry
    values = np.zeros(shape)
    values.flat[places] = numbers
    return values


class Memo:
    """`entries` holds JSON values. `changed` is called after each new one, from any thread."""

    def __init__(
        self, entries: dict[str, Any] | None = None, changed: Callable[[], None] = lambda: None
    ) -> None:
        self.entries = entries or {}
        self._changed = changed

    def recall(self, inputs: tuple[Any, ...], compute: Callable[[], Any]) -> np.ndarray:
        """The floats that `compute` gives, which `inputs` (arrays and printable values) determine."""
        name = _name(inputs)
        if name not in self.entries:
            self.entries[name] = _pack(compute())
            self._changed()
        return _unpack(self.entries[name])

    def iterate(
        self, inputs: tuple[Any, ...], vector: np.ndarray, advance: Callable[..., Any], steps: int
    ) -> np.ndarray:
        """A vector of floats after `steps` steps, going on from the latest state that was noted.

        `advance(first, end, vector)` takes a stretch of steps, and must not depend on where they are cut.
        Nothing is left behind at the end, so call this within a `recall`.
        """
        name = _name(inputs)
        done = 0
        if name in self.entries:
            done, packed = self.entries[name]
            vector = _unpack(packed)
        stretch = 1
        while done < steps:
            started = time.monotonic()
            end = min(done + stretch, steps)
            vector = np.asarray(advance(done, end, vector), float)
            done = end
            if time.monotonic() - started < STRETCH_SECONDS:
                stretch *= 2
            else:
                self.entries[name] = [done, _pack(vector)]
                self._changed()
        self.entries.pop(name, None)
        return vector

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the memo of the searches that this thread starts."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def current_memo() -> Memo:
    """The active memo, or else a new one."""
    return _active.get() or Memo()
