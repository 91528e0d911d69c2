"""`load`: a study's folder as a tidy table."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfdr.results import NUMBERS, Row, ShownAsText
from jaxfdr.study.store import Store

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StudyResults(ShownAsText):
    """`rows` is the tidy table. `details[i]` is the JSON result of `manifest["entries"][i]`, or None."""

    manifest: dict[str, Any]
    rows: list[dict[str, Any]]
    details: list[dict[str, Any] | None]
    complete: bool

    @property
    def columns(self) -> list[str]:
        counted = ["replicates"] if self.manifest["task"] == "simulate" else []
        return [*self.manifest["variables"], *Row._fields, "model_label", "label", *counted]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns).astype(dict.fromkeys(NUMBERS, float))

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "complete": self.complete}

    def __repr__(self) -> str:
        frame = self.to_frame().drop(columns=["model", "procedure"])
        if frame.model_label.nunique() < 2:
            frame = frame.drop(columns="model_label")
        shown = frame.to_string(index=False, max_rows=60, max_colwidth=40)
        return f"{self.manifest['title']}{'' if self.complete else ' (incomplete)'}\n{shown}"


def load(folder: str | os.PathLike[str]) -> StudyResults:
    """All that a study has saved, also while it runs or after it was killed."""
    store = Store(Path(folder))
    manifest = store.manifest()
    rows = []
    details = []
    complete = True
    for entry in manifest["entries"]:
        record = store.cell(entry["key"])
        details.append(record.get("result"))
        complete &= _is_complete(record, manifest)
        if "result" in record:
            rows += _rows(entry, record["result"])
    return StudyResults(manifest, rows, details, complete)


def _is_complete(record: dict[str, Any], manifest: dict[str, Any]) -> bool:
    if not record.get("complete"):
        return False
    # A cell may have been complete for an earlier run, which asked for fewer replicates.
    has_a_count = manifest["task"] == "simulate" and not manifest["target_stderr"]
    return not has_a_count or record["result"]["replicates"] >= manifest["replicates"]


def _rows(entry: dict[str, Any], result: dict[str, Any]) -> list[dict[str, Any]]:
    """A result's rows, with the study's columns. They come by procedure, with as many for each."""
    labels = entry["labels"]
    counted = {"replicates": result["replicates"]} if "replicates" in result else {}
    rows = []
    for index, row in enumerate(result["rows"]):
        label = labels[index * len(labels) // len(result["rows"])]
        rows.append(
            entry["variables"] | row | {"model_label": entry["model_label"], "label": label} | counted
        )
    return rows
