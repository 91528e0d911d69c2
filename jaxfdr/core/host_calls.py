"""Calls users' functions on one replicate after another, and checks what they return.

Worker processes import this, so it leaves JAX alone.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.core.errors import InputError, brief, shorten

_MODEL, _PROCEDURE = range(2)


def generator(seed: int, replicate: int, part: int = _PROCEDURE) -> np.random.Generator:
    """The random numbers of one replicate, for its model or for its procedures."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(replicate, part)))


class _Unusable(Exception):
    """What is wrong with a function's result."""


def _vector(values: Any, n: int, what: str) -> np.ndarray:
    if isinstance(values, tuple) and len(values) != n:
        raise _Unusable(f"returned a tuple of {len(values)} where {n} {what} were expected")
    array = np.asarray(values)
    if array.shape != (n,):
        given = (
            f"{len(array)}" if array.ndim == 1 else f"shape {array.shape}" if array.ndim else brief(values)
        )
        raise _Unusable(f"returned {given} where {n} {what} were expected")
    return array


def _booleans(values: Any, n: int, what: str) -> np.ndarray:
    array = _vector(values, n, f"booleans, which say {what},")
    if array.dtype != bool:
        has_nan = array.dtype.kind == "f" and np.isnan(array).any()
        raise _Unusable(f"returned {'NaN' if has_nan else array.dtype} where booleans must say {what}")
    return array


class HostCall(NamedTuple):
    """A function of the user's. Its methods take the replicates' numbers, and arrays with a row for each."""

    function: Callable[..., Any]
    name: str
    seed: int
    n: int
    sides: int = 2
    takes_rng: bool = False
    gives_evalues: bool = False

    def rejections(self, replicates: Sequence[Any], pvalues: np.ndarray) -> tuple[np.ndarray, ...]:
        """For a procedure. A replicate of None stands for data, which have none."""
        own = np.array(pvalues)  # the function may sort them in place

        def call(row: int, replicate: Any) -> tuple[np.ndarray]:
            randomness = {"rng": generator(self.seed, replicate or 0)} if self.takes_rng else {}
            return (_booleans(self.function(own[row], **randomness), self.n, "which tests reject"),)

        replay = (
            "{name}(replicate.pvalues, rng=replicate.rng)" if self.takes_rng else "{name}(replicate.pvalues)"
        )
        return self._each(replicates, call, replay)

    def tests(self, replicates: Sequence[int]) -> tuple[np.ndarray, ...]:
        """For a model: the p-values, which tests are null, and any e-values."""

        def call(_: int, replicate: int) -> tuple[np.ndarray, ...]:
            found = self.function(generator(self.seed, replicate, _MODEL))
            if not (isinstance(found, tuple | list) and len(found) == 2 + self.gives_evalues):
                expected = (
                    "(pvalues, is_null, evalues)" if self.gives_evalues else "the pair (pvalues, is_null)"
                )
                raise _Unusable(f"returned {brief(found)} where {expected} was expected")
            pvalues = _vector(found[0], self.n, "p-values").astype(float)
            if not (pvalues.min() >= 0 and pvalues.max() <= 1):
                index = np.argmin((pvalues >= 0) & (pvalues <= 1))
                raise _Unusable(
                    f"returned {pvalues[index]} at index {index}, which is no p-value from 0 to 1,"
                )
            evalues = [_vector(each, self.n, "e-values").astype(float) for each in found[2:]]
            if not all(each.min() >= 0 for each in evalues):
                raise _Unusable("returned an e-value that is negative or NaN")
            return pvalues, _booleans(found[1], self.n, "which tests are null").copy(), *evalues

        return self._each(replicates, call, "")

    def values(
        self, replicates: Sequence[int], rejected: np.ndarray, is_null: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """For a metric."""

        def call(row: int, _: int) -> tuple[float]:
            value = self.function(rejected[row].copy(), is_null[row].copy())
            if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not np.isfinite(value):
                raise _Unusable(f"returned {brief(value)} where a finite number was expected")
            return (float(value),)

        return self._each(
            replicates, call, "{name}(jf.apply(procedure, replicate.pvalues).rejected, replicate.is_null)"
        )

    def _each(
        self, replicates: Sequence[Any], call: Callable[..., tuple[Any, ...]], replay: str
    ) -> tuple[np.ndarray, ...]:
        columns: list[np.ndarray] = []
        for row, replicate in enumerate(replicates):
            try:
                found = call(row, replicate)
            except _Unusable as fault:
                raise self._error(str(fault), replicate, replay) from None
            except Exception as error:
                cause = f"raised {type(error).__name__} ({shorten(' '.join(str(error).split()), 200)})"
                raise self._error(cause, replicate, replay) from error
            # Copied at once, as the function may return the same array every time.
            columns = columns or [
                np.empty((len(replicates), *np.shape(each)), np.result_type(each)) for each in found
            ]
            for column, each in zip(columns, found, strict=True):
                column[row] = each
        return tuple(columns)

    def _error(self, cause: str, replicate: int | None, replay: str) -> InputError:
        if replicate is None:
            return InputError(f"{self.name} {cause}.")
        call = f"jf.replicate(model, {replicate}, seed={self.seed}{', sides=1' * (self.sides == 1)})"
        if replay:
            call = f"replicate = {call}; {replay.format(name=self.name)}"
        return InputError(f"{self.name} {cause} in replicate {replicate}. To replay it: {call}")


def call_pickled(pickled: bytes, method: str, arguments: tuple[Any, ...]) -> tuple[np.ndarray, ...]:
    """What a worker process runs."""
    return getattr(pickle.loads(pickled), method)(*arguments)
