"""Writes a file whole or not at all."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes, backup: Path | None = None) -> None:
    """The old file stays until the new one is on disk, and then moves to `backup` if that is given."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
