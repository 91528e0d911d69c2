"""Writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, backup: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write. The old one stays until the new one is on disk, and then moves to any `backup`."""
    path = path.resolve()  # a link stays a link
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            # A writer may close what it is given, and the file must still reach the disk.
            with open(file.fileno(), "wb", closefd=False) as given:
                yield given
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes, backup: Path | None = None) -> None:
    with replacing(path, backup) as file:
        file.write(content)
