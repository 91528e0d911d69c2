"""Plain functions from users: how to name them, what they refer to, and whether JAX can compile them."""

import functools
import inspect
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import jax

from jaxfdr.core.errors import InputError, brief

_LIBRARY_FOLDERS = Path(sysconfig.get_path("stdlib")), Path(jax.__file__).parents[1]


def is_library_file(path: Path) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, _LIBRARY_FOLDERS)
    )


def require_function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value) or isinstance(value, type):
        raise InputError(f"{name} must be a function, not {brief(value)}.")
    return value


def name_of(function: Any) -> str:
    """The function's name, with any arguments that `functools.partial` has fixed."""
    if isinstance(function, functools.partial):
        fixed = [
            *map(brief, function.args),
            *(f"{key}={brief(value)}" for key, value in function.keywords.items()),
        ]
        return f"{name_of(function.func)}({', '.join(fixed)})"
    return getattr(function, "__name__", type(function).__name__)


def takes(function: Any, parameter: str) -> bool:
    """Whether the function has a parameter of this name that is still to be given."""
    try:
        return inspect.signature(function).parameters[parameter].default is inspect.Parameter.empty
    except (KeyError, ValueError):  # the second for a function written in C
        return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def references(function: Any) -> list[Any]:
    """The function and all that it refers to by name, through the user's own functions and modules."""
    found: dict[int, Any] = {}

    def visit(value: Any, names: list[str]) -> None:
        if id(value) in found:
            return
        found[id(value)] = value
        parts: Any = ()
        if isinstance(value, functools.partial):
            parts = value.func, *value.args, *value.keywords.values()
        elif inspect.ismethod(value):
            parts = value.__func__, value.__self__
        elif isinstance(value, dict | list | tuple):
            parts = filter(callable, value.values() if isinstance(value, dict) else value)
        elif isinstance(value, ModuleType):
            parts = [vars(value)[name] for name in names if name in vars(value) and is_users(value)]
        elif inspect.isfunction(value) and is_users(value):
            names = list(_names_in(value.__code__))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
            parts = (
                *cells,
                *defaults,
                *(value.__globals__[name] for name in names if name in value.__globals__),
            )
        elif callable(value) and not isinstance(value, type) and inspect.isfunction(type(value).__call__):
            parts = [type(value).__call__]
        for part in parts:
            visit(part, names)

    visit(function, [])
    return list(found.values())


def is_users(value: Any) -> bool:
    """Whether a function or module is the user's own, and not a library's."""
    file = value.__code__.co_filename if inspect.isfunction(value) else getattr(value, "__file__", None)
    is_ours = getattr(value, "__module__", getattr(value, "__name__", "")).partition(".")[0] == "jaxfdr"
    return bool(file) and not is_ours and not is_library_file(Path(str(file)))


def uses_jax(function: Any) -> bool:
    """Whether the function refers to JAX. One that does not is never traced, so it runs as written."""
    homes = (
        each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None) or ""
        for each in references(function)
    )
    return any(str(home).partition(".")[0] in ("jax", "jaxlib") for home in homes) or isinstance(
        function, jax.stages.Wrapped
    )
