"""The JSON file of a `LiveStream`. In memory, what is saved has the form of its pickled state."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.core.files import replace_file
from jaxfdr.core.text import parse

#: Version 1 has no pending or held tests, and no sizes.
FORMAT_VERSION = 2


def write(path: str | os.PathLike[str], saved: dict[str, Any]) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "procedure": repr(saved["procedure"]),
        "tests": saved["tests"],
        "rejections": saved["rejections"],
        "pending": [
            {"name": name, "test": k, "level": level} for name, (k, level) in saved["_pending"].items()
        ],
        "held": [
            dict(zip(("known_after", "test", "level", "p"), each, strict=True)) for each in saved["_held"]
        ],
        "sizes": saved["_sizes"],
        "state": [leaf.tolist() for leaf in jax.tree.leaves(saved["_state"])],
    }
    replace_file(Path(path), json.dumps(record, indent=1).encode())


@contextmanager
def read(path: str | os.PathLike[str], procedure: Any) -> Iterator[dict[str, Any]]:
    """What was saved. If it proves unusable, here or in the caller's block, the error names the file."""
    try:
        record = json.loads(Path(path).read_bytes())
        if (version := record["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"its format version {version} needs a newer jaxfdr.")
        if procedure is not None and repr(procedure) != record["procedure"]:
            raise InputError(f"it was saved with {record['procedure']}, not {procedure}.")
        if procedure is None and "sha256" in record["procedure"]:
            raise InputError(
                f"it holds only a digest of a setting of {record['procedure']}; pass that to load."
            )
        yield {
            "procedure": procedure or parse(record["procedure"]),
            "tests": int(record["tests"]),
            "rejections": int(record["rejections"]),
            "_state": list(map(np.array, record["state"])),
        } | (_unfinished(record) if version > 1 else {})
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged, or is not a saved LiveStream.") from None


def _unfinished(record: dict[str, Any]) -> dict[str, Any]:
    pending = {each["name"]: (int(each["test"]), float(each["level"])) for each in record["pending"]}
    held = [(int(k["known_after"]), int(k["test"]), float(k["level"]), float(k["p"])) for k in record["held"]]
    return {"_pending": pending, "_held": held, "_sizes": tuple(map(int, record["sizes"]))}
