"""Loads the module that holds a user's own models and procedures."""

import hashlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

from jaxfdr.errors import InputError
from jaxfdr.text import constructors_in

File = str | os.PathLike[str]


class UserCode(NamedTuple):
    """The user's constructors by name, and a digest of the files that define them."""

    names: dict[str, Any]
    digest: str


def load_user_code(module: File | None) -> UserCode:
    """Runs the module, which is given as a path or an import name."""
    if module is None:
        return UserCode({}, "")
    try:
        spec = _find(module)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError("no such module")
        source = Path(spec.origin).read_bytes()
        loaded = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, loaded)
        # From the very bytes that are digested, where an import could use stale bytecode.
        exec(compile(source, spec.origin, "exec"), vars(loaded))
    except Exception as error:
        raise InputError(f"Cannot load the module {module}: {type(error).__name__}: {error}.") from error
    constructors = constructors_in(loaded)
    names = {name: kind for name, kind in constructors.items() if not kind.__module__.startswith("jaxfdr.")}
    imported = {kind.__module__ for kind in names.values()} - {spec.name}
    digest = hashlib.sha256(source)
    for path in sorted({Path(getattr(sys.modules[name], "__file__", "")) for name in imported}):
        digest.update(path.read_bytes())
    return UserCode(names, digest.hexdigest())


def _find(module: File) -> ModuleSpec | None:
    if Path(module).suffix == ".py":
        return importlib.util.spec_from_file_location("jaxfdr_user_module", module)
    return importlib.util.find_spec(str(module))
