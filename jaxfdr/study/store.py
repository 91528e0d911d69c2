"""A study's folder. Every file is replaced atomically, and no cell's results are ever deleted."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxfdr.core.errors import InputError
from jaxfdr.core.files import replace_file

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_OUTPUTS = ("results.csv", "report.html", "figures")
_log = logging.getLogger("jaxfdr")


class Store:
    """Cells are kept under the digest of their definition, each with the save before its last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._manifest_path = folder / _MANIFEST

    def _outputs(self) -> list[str]:
        return [name for name in _OUTPUTS if (self.folder / name).exists()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The lock ends with the process, so a killed run leaves none behind."""
        import fcntl

        self.folder.mkdir(parents=True, exist_ok=True)
        if not self._manifest_path.exists() and (foreign := self._outputs()):
            raise InputError(
                f"{self.folder} holds a {foreign[0]} that is not a study's; choose another folder."
            )
        with (self.folder / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another run is using {self.folder}; wait for it, or choose another folder."
                ) from None
            yield

    def write(self, name: str, content: bytes, keep_last: bool = False) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content, path.with_suffix(".previous") if keep_last else None)
        except OSError as error:
            raise InputError(
                f"Cannot write {path} ({error.strerror}); what was saved is intact, and a rerun resumes."
            ) from None

    def manifest(self) -> dict[str, Any]:
        path = self._manifest_path
        try:
            manifest = json.loads(path.read_bytes())
            version = manifest["format_version"]
        except FileNotFoundError:
            raise InputError(f"{self.folder} holds no study: it has no manifest.json.") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged or not a study's; move it and the outputs aside, and run again."
            ) from None
        if version != FORMAT_VERSION:
            raise InputError(f"{self.folder} has format version {version}, which needs a newer jaxfdr.")
        return manifest

    def begin(self, manifest: dict[str, Any]) -> None:
        """Writes the manifest. The outputs of a different study move to earlier/ first."""
        if self._manifest_path.exists():
            old = self.manifest()
            if any(old[part] != manifest[part] for part in ("study", "entries", "replicates")):
                self._archive(old)
        self.write(_MANIFEST, json.dumps(manifest, indent=1).encode())

    def _archive(self, manifest: dict[str, Any]) -> None:
        content = json.dumps(manifest, indent=1).encode()
        archive = f"earlier/{manifest['started'].replace(':', '')}-{_digest(content)[:6]}"
        self.write(f"{archive}/{_MANIFEST}", content)
        for name in self._outputs():
            shutil.move(self.folder / name, self.folder / archive / name)

    def save_cell(self, key: str, record: dict[str, Any]) -> None:
        body = json.dumps(record)
        check = json.dumps({"sha256": _digest(body.encode())})
        self.write(f"cells/{key}.jsonl", f"{body}\n{check}\n".encode(), keep_last=True)

    def cell(self, key: str, repair: bool = False) -> dict[str, Any]:
        """The last sound save of a cell, or {}. With `repair`, a damaged file is set aside."""
        for suffix in (".jsonl", ".previous"):
            path = self.folder / "cells" / f"{key}{suffix}"
            try:
                body, _, check = path.read_bytes().partition(b"\n")
            except FileNotFoundError:
                continue
            if _digest(body).encode() in check:
                return json.loads(body)
            _log.warning("%s is damaged; that cell goes on from its last sound save.", path)
            if repair:
                path.replace(path.with_name(f"{path.name}.damaged"))
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
