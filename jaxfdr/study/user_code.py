"""Loads the module that holds a user's own models and procedures, from the files as they are now."""

import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax

from jaxfdr.core.errors import InputError
from jaxfdr.core.functions import is_library_file
from jaxfdr.core.spec import is_built_in
from jaxfdr.core.text import constructors_in, functions_defined_in

File = str | os.PathLike[str]


class UserCode(NamedTuple):
    """The user's constructors and functions by name, and a digest of the files that define the classes."""

    names: dict[str, Any]
    digest: str


@contextmanager
def user_code(module: File | None) -> Iterator[UserCode]:
    """Runs the module, which is given as a path or an import name, as a new process would."""
    if module is None:
        try:
            yield UserCode({}, "")
        except InputError as error:
            if re.search("Unknown (?:name|metric) ", str(error)):
                raise InputError(f"{error} (A function or class of your own needs --module.)") from None
            raise
        return
    # Compiled code holds whatever the user's methods read when they were first traced.
    jax.clear_caches()
    if loky := sys.modules.get("joblib.externals.loky"):  # its workers hold the modules that they imported
        loky.get_reusable_executor(reuse=False)
    # For the whole run, as a method may import too.
    with _fresh_imports([str(Path(module).resolve().parent)] if _is_path(module) else []):
        yield _load(module)


def _is_path(module: File) -> bool:
    return Path(module).suffix == ".py"


def _load(module: File) -> UserCode:
    try:
        if _is_path(module):
            spec = importlib.util.spec_from_file_location("jaxfdr_user_module", module)
        else:
            spec = importlib.util.find_spec(str(module))
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError("no such module")
        source = Path(spec.origin).read_bytes()
        loaded = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, loaded)
        exec(compile(source, spec.origin, "exec"), vars(loaded))
    except Exception as error:
        raise InputError(f"Cannot load the module {module}: {type(error).__name__}: {error}.") from error
    names = {name: kind for name, kind in constructors_in(loaded).items() if not is_built_in(kind)}
    digest = hashlib.sha256(source)
    for name in sorted({kind.__module__ for kind in names.values()} - {spec.name}):
        if path := getattr(sys.modules.get(name), "__file__", None):
            digest.update(Path(path).read_bytes())
    return UserCode(names | functions_defined_in(loaded), digest.hexdigest())


def _is_users(spec: ModuleSpec | None) -> bool:
    """Whether a module is Python source that belongs neither to Python nor to an installed package."""
    if spec is None or spec.name.partition(".")[0] == "jaxfdr":
        return False
    if spec.origin is None:  # a folder with no __init__.py, which holds on to its modules too
        places = [Path(folder) for folder in spec.submodule_search_locations or ()]
    else:
        places = [Path(spec.origin)] if _is_path(spec.origin) else []
    return bool(places) and not any(map(is_library_file, places))


class _SourceImporter(SourceFileLoader):
    """Passes over the user's bytecode, which misses an edit of the same size within the same second."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and _is_users(spec)):
            return None
        spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _take_users_modules() -> dict[str, Any]:
    names = [
        name
        for name, module in sys.modules.copy().items()
        if name != "__main__" and _is_users(getattr(module, "__spec__", None))
    ]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def _fresh_imports(folders: list[str]) -> Iterator[None]:
    """The user's files are read anew, from `folders` first. Afterwards the caller has its own back."""
    callers, path = _take_users_modules(), sys.path.copy()
    sys.path[:0] = folders
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceImporter)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        _take_users_modules()
        sys.modules.update(callers)
        sys.meta_path.remove(_SourceImporter)
        sys.path[:] = path
