"""A digest of a function that JAX cannot trace: its code, and every value that the code can reach.

That settles what it computes only if it reads nothing from outside, so all that might do so is refused.
"""

import copyreg
import dis
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import jax
import numpy as np
import scipy

from jaxfdr.core.functions import is_users

#: Libraries whose results depend on their arguments and their version alone, but for `_READING` names.
_SELF_CONTAINED = {
    *("numpy", "scipy", "statsmodels", "pandas", "sklearn", "numba", "jax", "jaxlib", "equinox", "jaxfdr"),
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg", "dataclasses"),
    *("fractions", "functools", "heapq", "itertools", "math", "operator", "reprlib", "statistics"),
    *("thread", "typing", "warnings"),
}
# The first kind reads files or the clock, and the second reaches values without naming them.
_READING = re.compile(
    r"(load|read|open|fetch)(_.*)?|load(txt|mat|arff)|genfromtxt|from(file|regex)|memmap|mmread|DataSource"
    r"|ExcelFile|HDFStore|datasets|ctypeslib|io|os|sys|input|now|today"
    r"|eval|exec|query|(from_)?formula|getattr|attrgetter|globals|vars|__(import|dict|globals|builtins)__"
)
_BOOKKEEPING = re.compile(
    r"_abc_impl|__(dict|weakref|doc|firstlineno|slotnames|annotat\w+|dataclass_\w+|orig_bases)__"
)
_ATOMS = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, range)
_GLOBAL_GENERATOR = np.random.get_state.__self__  # type: ignore[attr-defined]


class Unsettled(Exception):
    """Why a function's results may depend on more than its digest."""


def contents_digest(function: Any) -> str:
    walk = _Walk()
    walk.visit(function)
    walk.visit_modules()
    return walk.hash.hexdigest()


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes_in(inner) if isinstance(inner, CodeType) else ()


def _require_harmless(name: str) -> None:
    if _READING.fullmatch(name):
        raise Unsettled(f"uses {name}")


def _library_name(value: Any) -> tuple[str, str] | None:
    """The module and name under which a library keeps this very object, as SciPy does `norm`."""
    for home in (getattr(value, "__module__", None), type(value).__module__):
        module = sys.modules.get(home) if isinstance(home, str) else None
        if module and not is_users(module):
            for name, each in vars(module).items():
                if each is value:
                    return module.__name__, name
    return None


class _Walk:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.note(sys.implementation.cache_tag, np.__version__, scipy.__version__)  # the rest build on these
        self.seen: dict[int, tuple[int, Any]] = {}  # holds each value, so that no other takes its id
        self.modules: list[ModuleType] = []
        self.attributes = {"__getattr__"}

    def note(self, *words: Any) -> None:
        self.hash.update(repr(words).encode())

    def visit(self, *values: Any) -> None:
        self.note(len(values))
        for value in values:
            if type(value) in _ATOMS:
                self.note(value)
            elif type(value) is bytes:
                self.note(hashlib.sha256(value).digest())
            elif type(value) is tuple:
                self.visit(*value)
            elif id(value) in self.seen:
                self.note("again", self.seen[id(value)][0])
            else:
                self.seen[id(value)] = len(self.seen), value
                self.note(type(value).__name__)
                self.visit(*self._parts(value))

    def visit_modules(self) -> None:
        """A module of the user's can be passed around, so any code that was seen may read its attributes."""
        done: set[tuple[int, str]] = set()
        while left := {
            (index, name)
            for index, module in enumerate(self.modules)
            for name in self.attributes & vars(module).keys()
        }.difference(done):
            self.visit(*((index, name, vars(self.modules[index])[name]) for index, name in sorted(left)))
            done |= left

    def _library(self, module: str, name: str = "") -> list[str]:
        root = module.partition(".")[0]
        if root.lstrip("_") not in _SELF_CONTAINED:
            raise Unsettled(f"uses {root}")
        for part in (*module.split("."), name):
            _require_harmless(part)
        return [module, name, str(getattr(import_module(root), "__version__", ""))]

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, dict):
            return value.items() if isinstance(value, dict) else value
        if type(value) in (set, frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            shape = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            return value.co_code, value.co_exceptiontable, value.co_consts, names, shape
        if isinstance(value, ModuleType):
            if not is_users(value):
                return self._library(value.__name__)
            self.modules.append(value)
            return ()
        if isinstance(value, type):
            if not is_users(sys.modules[value.__module__]):
                return self._library(value.__module__, value.__name__)
            own = (each for each in vars(value).items() if not _BOOKKEEPING.fullmatch(each[0]))
            return value.__name__, type(value), value.__bases__, *own
        if inspect.isfunction(value):
            return self._function(value)
        return self._object(value)

    def _function(self, function: FunctionType) -> list[Any]:
        if not is_users(function) and (known := _library_name(function)):
            return self._library(*known)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        parts: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function), cells]
        if not is_users(function):  # a library's decorator, around what its cells hold
            return [*self._library(function.__globals__["__name__"], function.__code__.co_name), *parts]
        for step in (step for code in _codes_in(function.__code__) for step in dis.get_instructions(code)):
            name = step.argval
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                raise Unsettled(f"changes {name}")
            if step.opname == "IMPORT_NAME":
                parts += self._library(name)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                parts.append((name, function.__globals__[name]))
            elif step.opcode in dis.hasname:
                _require_harmless(name)
                self.attributes.add(name)
        return [function.__code__, *parts]

    def _object(self, value: Any) -> Any:
        if value is _GLOBAL_GENERATOR or isinstance(value, MemberDescriptorType):
            return ()  # SciPy's laws all hold that generator; a replay shows whether it is used
        if isinstance(value, np.random.Generator | np.random.RandomState | np.random.BitGenerator):
            raise Unsettled("keeps its own random generator")
        if known := _library_name(value):
            return self._library(*known)
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if inspect.isbuiltin(value):
            _require_harmless(value.__name__)
            return value.__name__, value.__self__
        if isinstance(value, property):
            return value.fget, value.fset
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.arrays.ArrowExtensionArray):
            return str(value.dtype), value.tolist()  # where pyarrow is installed, pandas keeps its text there
        is_compiler = type(value).__module__.startswith("numba.") or isinstance(value, jax.stages.Wrapped)
        wrappers = staticmethod, classmethod, functools._lru_cache_wrapper
        if hasattr(value, "__wrapped__") and (is_compiler or isinstance(value, wrappers)):
            return (value.__wrapped__,)
        # What pickle would keep, and the attributes that a class of the user's might hide from it.
        reduced = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
        if isinstance(reduced, str):
            raise Unsettled(f"uses {reduced}")
        own = getattr(value, "__dict__", None) if is_users(sys.modules[type(value).__module__]) else None
        return type(value), own, *(tuple(each) if isinstance(each, Iterator) else each for each in reduced)
