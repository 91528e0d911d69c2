"""The plain functions among a cell's arguments, and a digest of each that runs on the host."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.core.functions import name_of, takes
from jaxfdr.core.host_calls import HostCall
from jaxfdr.core.probing import compiled_shapes
from jaxfdr.models.generated import Generated
from jaxfdr.procedures.base import Tests
from jaxfdr.procedures.function import Function
from jaxfdr.study.contents import Unsettled, contents_digest


class Use(NamedTuple):
    """A function in one role, on n tests."""

    role: Literal["model", "procedure", "metric"]
    function: Callable[..., Any]
    n: int

    def trace(self) -> Any:
        """What the engines compile, or None if the function runs on the host."""
        if self.role == "model":
            return None
        call: Any = self.function
        shapes: list[Any] = [jax.ShapeDtypeStruct((self.n,), bool)] * 2
        if self.role == "procedure":
            call, shapes = Function(self.function).reject, [Tests.shaped(self.n)]
        if compiled_shapes(call, self.function, *shapes) is None:
            return None
        return jax.make_jaxpr(lambda *each: call(*each))(*shapes)

    def replay(self) -> str:
        """A digest of its results on two fixed replicates, with weak signals and with strong ones."""
        call = HostCall(self.function, "", 0, self.n, takes_rng=takes(self.function, "rng"))
        uniforms = np.random.default_rng(0).random((2, 2, self.n))
        is_null = uniforms[0] < 0.7
        pvalues = uniforms[1] ** np.where(is_null, 1, [[3], [12]])
        try:
            if self.role == "model":
                found = call.tests(range(2))
            elif self.role == "procedure":
                found = call.rejections(range(2), pvalues)
            else:
                found = call.values(range(2), pvalues < 0.05, is_null)
        except InputError:  # for the task to report, on a replicate of its own
            return "fails"
        # The last digits may vary with the processor.
        return hashlib.sha256(b"".join(each.astype(np.float32).tobytes() for each in found)).hexdigest()


def functions_in(arguments: dict[str, Any]) -> list[tuple[Any, Callable[..., Any]]]:
    """Each function with its role."""

    def given(*names: str) -> list[Any]:
        values = (arguments.get(name) for name in names)
        lists = (list(each.values()) if isinstance(each, dict) else each for each in values)
        return [item for each in lists for item in (each if isinstance(each, list) else [each])]

    found = [("model", each.function) for each in given("model", "under") if isinstance(each, Generated)]
    for each in given("procedure", "procedures", "versus"):
        found.append(("procedure", each.function if isinstance(each, Function) else each))
    found += [("metric", each) for each in given("metrics", "metric", "objective")]
    if isinstance(promises := arguments.get("subject_to"), dict):
        found += [("metric", each) for each in promises]
    return [(role, function) for role, function in found if callable(function)]


def host_digest(use: Use, replays: dict[Any, str | None]) -> str:
    """Raises `Unsettled` unless equal digests mean equal results. Cells can share their `replays`."""
    try:
        contents = contents_digest(use.function)
        if (key := (use.role, use.n, contents)) not in replays:
            generator = pickle.dumps(np.random.get_state())
            replay = use.replay()
            repeats = replay == use.replay() and generator == pickle.dumps(np.random.get_state())
            replays[key] = replay if repeats and contents == contents_digest(use.function) else None
        if replays[key] is None:
            raise Unsettled("keeps state between calls, or has random numbers that are not from rng")
        return f"{contents} {replays[key]}"
    except Exception as error:
        cause = error if isinstance(error, Unsettled) else "refers to a value that cannot be compared"
        name = name_of(getattr(use.function, "func", use.function))
        raise Unsettled(f"{name} {cause}") from None
