"""A stream that is fed one p-value at a time."""

import json
import math
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.files import replace_file
from jaxfdr.core.spec import with_array_leaves
from jaxfdr.core.text import parse
from jaxfdr.data.precision import restore_ties, rounding_of
from jaxfdr.numerics.runtime import sequential_float64
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.vetting import require_levels, require_stream

FORMAT_VERSION = 1


@jax.jit
def _readings(stream: Stream, state: Any, rejected: Any = False) -> tuple[Any, jax.Array]:
    # One array, as each transfer costs about as much as the test.
    return state, jnp.stack([stream.level(state), stream.wealth(state), rejected])


@jax.jit
def _advance(stream: Stream, state: Any, pvalue_and_least: Any) -> tuple[Any, jax.Array]:
    state, decision = stream.step(state, *pvalue_and_least)
    return _readings(stream, state, decision.rejected)


class LiveStream:
    """Holds a stream procedure between tests. `level` is that of the next test."""

    def __init__(self, procedure: Stream) -> None:
        self.procedure = require_stream(procedure)
        self.tests = self.rejections = 0
        self._leaves = with_array_leaves(procedure)
        with sequential_float64():
            self._keep(*_readings(self._leaves, self._leaves.init()))

    def test(self, pvalue: float | None) -> bool:
        """Whether `pvalue` is rejected. A missing one (None or NaN) is no test, and changes nothing."""
        if pvalue is None or (isinstance(pvalue, float | np.floating) and math.isnan(pvalue)):
            return False
        value = checks.real(f"The p-value of test {self.tests + 1}", pvalue, "[0, 1]")
        require_levels(self.procedure, np.array([self.level]), self.tests + 1)
        rounding = rounding_of(np.asarray(pvalue).dtype)
        value = restore_ties(self.procedure, value, rounding)
        pvalue_and_least = np.array([value, value * (1 - rounding)])
        with sequential_float64():
            rejected = self._keep(*_advance(self._leaves, self._state, pvalue_and_least))
        self.tests += 1
        self.rejections += rejected
        return rejected

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the stream as JSON. A failed write leaves an earlier file whole."""
        state = [leaf.tolist() for leaf in jax.tree.leaves(self._state)]
        header = {"format_version": FORMAT_VERSION, "procedure": repr(self.procedure)}
        record = header | {"tests": self.tests, "rejections": self.rejections, "state": state}
        replace_file(Path(path), json.dumps(record, indent=1).encode())

    @staticmethod
    def load(path: str | os.PathLike[str], procedure: Stream | None = None) -> "LiveStream":
        """Goes on from a saved stream. A `procedure` of your own class must be given again."""
        try:
            record = json.loads(Path(path).read_bytes())
            if (version := record["format_version"]) != FORMAT_VERSION:
                raise InputError(f"its format version {version} needs a newer jaxfdr.")
            if procedure is not None and repr(procedure) != record["procedure"]:
                raise InputError(f"it was saved with {record['procedure']}, not {procedure}.")
            stream = LiveStream(procedure or parse(record["procedure"]))
            stream.tests, stream.rejections = int(record["tests"]), int(record["rejections"])
            blanks, structure = jax.tree.flatten(stream._state)
            pairs = zip(record["state"], blanks, strict=True)
            state = jax.tree.unflatten(
                structure, [np.array(saved, like.dtype).reshape(like.shape) for saved, like in pairs]
            )
        except InputError as error:
            raise InputError(f"Cannot load {path}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged, or is not a saved LiveStream.") from None
        with sequential_float64():
            stream._keep(*_readings(stream._leaves, state))
        return stream

    def _keep(self, state: Any, readings: jax.Array) -> bool:
        """Stores what a step gave, and returns its decision."""
        # As NumPy values, the state keeps its precision through a pickle.
        self._state = jax.tree.map(np.asarray, state)
        self.level, self.wealth, rejected = np.asarray(readings).tolist()
        return bool(rejected)

    def __repr__(self) -> str:
        return f"{self.procedure}: {self.rejections} of {self.tests} rejected, next level {self.level:.4g}"
