"""Finds the number that `vary` names, at any depth, and rebuilds the model or procedure around it."""

import dataclasses
import functools
import inspect
import numbers
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.spec import Spec, is_built_in
from jaxfdr.models.pilot import FittedPrior

Path = tuple[str | int, ...]

_LONGEST_LIST = 10_000
#: A user's number has no declared range. By these names it is taken to lie in [0, 1).
_SHARES = ("q", "alpha", "rho", "prob")


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim == 0 and value.dtype.kind in "iuf"
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _settings(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # a function written in C
        return {}


def _parts(value: Any) -> dict[Any, Any]:
    """An object's fields, a function's settings, or a list's items."""
    if dataclasses.is_dataclass(value):
        fixed = ("sides", *getattr(value, "observed_fields", ()))
        fields = (each for each in dataclasses.fields(value) if each.repr and each.init)
        return {each.name: getattr(value, each.name) for each in fields if each.name not in fixed}
    if isinstance(value, np.ndarray | jax.Array):
        return dict(enumerate(np.asarray(value))) if value.ndim and value.size <= _LONGEST_LIST else {}
    if type(value) in (list, tuple):
        return dict(enumerate(value[:_LONGEST_LIST]))
    if callable(value) and not isinstance(value, type):
        given = {name: each.default for name, each in _settings(value).items()}
        return given | getattr(value, "keywords", {})
    return {}


def leaves_of(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every number and None inside `value`, with its path."""
    if _is_number(value) or value is None:
        yield path, value
    for name, part in _parts(value).items():
        yield from leaves_of(part, (*path, name))


def replaced(owner: Any, path: Path, new: Any) -> Any:
    """`owner` with `new` at `path`. Each constructor on the way runs, and so checks it."""
    if not path:
        return new
    name: Any = path[0]
    part = replaced(_parts(owner)[name], path[1:], new)
    if isinstance(name, int):
        items = [part if index == name else each for index, each in _parts(owner).items()]
        return type(owner)(items) if isinstance(owner, list | tuple) else np.array(items)
    if not dataclasses.is_dataclass(owner):
        return functools.partial(owner, **{name: part})
    try:
        return dataclasses.replace(owner, **{name: part})  # type: ignore[type-var]
    except TypeError as error:
        raise InputError(
            f"To vary {name}, {type(owner).__name__} must be built from its fields by name: {error}."
        ) from None


def find_prior(model: Any, path: Path = ()) -> tuple[Path, FittedPrior] | None:
    """The part of a model that was fitted to a pilot, if any, and its path."""
    if isinstance(model, FittedPrior):
        return path, model
    parts = _parts(model) if isinstance(model, Spec) else {}
    return next(filter(None, (find_prior(part, (*path, name)) for name, part in parts.items())), None)


def _dotted(path: Path) -> str:
    return "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in path)[1:]


def _matches(text: str, paths: list[Path]) -> list[Path]:
    """The path that is spelt in full, or else those that end as `text` does and have its other words."""
    *owners, last = text.split(".")

    def fits(path: Path) -> bool:
        *words, end = _dotted(path).split(".")
        rest = iter(words)
        return last in (end, end.partition("[")[0]) and all(word in rest for word in owners)

    return [path for path in paths if _dotted(path) == text] or list(filter(fits, paths))


def _short_name(path: Path, paths: list[Path]) -> str:
    last = _dotted(path).rpartition(".")[2]
    return last if len(_matches(last, paths)) == 1 else _dotted(path)


def _listed(names: Any) -> str:
    """A list's items are shown by its first alone."""
    shown = {re.sub(r"\[\d+\]", "[]", name): name for name in reversed(list(names))}
    return ", ".join(reversed(shown.values()))


def _path_of(vary: Any, leaves: dict[Path, Any]) -> Path:
    text = checks.instance("vary", vary, str, 'the name of a number, such as "samples"').replace(" ", "")
    paths = [path for path, value in leaves.items() if value is not None]
    found = _matches(text, paths)
    if len(found) == 1:
        return found[0]
    if len({tuple(each for each in path if isinstance(each, str)) for path in found}) == 1:
        raise InputError(f"vary={brief(vary)} is a list; name one item, as in {_dotted(found[0])}.")
    if found:
        raise InputError(f"vary={brief(vary)} is ambiguous; use one of {_listed(map(_dotted, found))}.")
    if _matches(text, list(leaves)):
        raise InputError(f"vary={brief(vary)} names a field that is None; give it a number to start from.")
    firsts = [path for path in paths if not any(each for each in path if isinstance(each, int))]
    names = [_short_name(path, paths) for path in firsts]
    nearest = "".join(f" Did you mean {name}?" for name in get_close_matches(text, names, n=1))
    raise InputError(
        f"vary={brief(vary)} names no number of the model or procedure; "
        f"the choices are {_listed(names) or 'none'}.{nearest}"
    )


def _declared_type(owner: Any, name: Any) -> Any:
    """int or float, as an annotation or a function's default says; otherwise None."""
    if dataclasses.is_dataclass(owner):
        hints = [each.type for each in dataclasses.fields(owner) if each.name == name]
    elif callable(owner) and (setting := _settings(getattr(owner, "func", owner)).get(name)):
        hints = [setting.annotation, *[float] * isinstance(setting.default, float)]
    else:
        hints = []
    return next((kind for hint in hints for kind in (int, float) if hint in (kind, kind.__name__)), None)


@dataclasses.dataclass(frozen=True)
class Field:
    """One number of a model or procedure. It `is_checked` if its range is known to its constructor."""

    model: Any
    procedure: Any
    path: Path
    name: str
    start: float
    whole: bool
    is_checked: bool

    @staticmethod
    def of(model: Any, procedure: Any, vary: Any, whole: Any = None) -> "Field":
        roots = {"model": model, "procedure": procedure}
        leaves = dict(pair for name, root in roots.items() for pair in leaves_of(root, (name,)))
        path = _path_of(vary, leaves)
        owners = [roots[str(path[0])]]
        for step in path[1:-1]:
            owners.append(_parts(owners[-1])[step])
        holder = next(each for each in reversed(owners) if callable(each) or dataclasses.is_dataclass(each))
        start = np.asarray(leaves[path]).item()
        name = _short_name(path, [each for each, value in leaves.items() if value is not None])
        if not np.isfinite(start):
            raise InputError(f"{name} is {start}; give it a finite number to start from.")
        field = Field(
            model, procedure, path, name, start, False, isinstance(holder, Spec) and is_built_in(holder)
        )
        if whole is None and field.is_checked:
            whole = start % 1 == 0 and not any(field.allows(start + step) for step in (-0.5, 0.5))
        elif whole is None:
            whole = (_declared_type(owners[-1], path[-1]) or type(start)) is int
        field = dataclasses.replace(field, whole=checks.flag("whole", whole))
        return dataclasses.replace(field, start=round(start) if whole else float(start))

    def at(self, value: float) -> tuple[Any, Any]:
        """The model and the procedure with this value."""
        if self.path[0] == "model":
            return replaced(self.model, self.path[1:], value), self.procedure
        return self.model, replaced(self.procedure, self.path[1:], value)

    def allows(self, value: float) -> bool:
        if not self.is_checked and self.path[-1] in _SHARES and abs(self.start) < 1 <= abs(value):
            return False
        try:
            self.at(value)
        except (ValueError, AssertionError):
            return False
        return True

    def rounded(self, value: float) -> float:
        """A value that the field can hold, and that prints as it is."""
        return round(value) if self.whole else float(f"{value:.10g}")
