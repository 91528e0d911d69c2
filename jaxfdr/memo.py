"""Remembers the costly steps of a search. A search is deterministic, so replaying them resumes it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_active: ContextVar["Memo | None"] = ContextVar("memo", default=None)


class Memo:
    """`entries` holds JSON values. `changed` is called after each new one, from any thread."""

    def __init__(
        self, entries: dict[str, Any] | None = None, changed: Callable[[], None] = lambda: None
    ) -> None:
        self.entries, self._changed = entries or {}, changed

    def recall(self, inputs: tuple[Any, ...], compute: Callable[[], Any]) -> np.ndarray:
        """The floats that `compute` gives, which `inputs` (arrays and printable values) determine."""
        parts = [each.tobytes().hex() if isinstance(each, np.ndarray) else repr(each) for each in inputs]
        name = hashlib.sha256("|".join(parts).encode()).hexdigest()[:24]
        if name not in self.entries:
            # Mean vectors are mostly zeros, so only the rest is kept.
            flat = (values := np.asarray(compute(), float)).ravel()
            self.entries[name] = [values.shape, np.flatnonzero(flat).tolist(), flat[flat != 0].tolist()]
            self._changed()
        shape, places, numbers = self.entries[name]
        values = np.zeros(shape)
        values.flat[places] = numbers
        return values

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
