"""`load`: a study's folder as a tidy table."""

import dataclasses
import html
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfdr.results import Row
from jaxfdr.study.store import Store

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StudyResults:
    """`rows` is the tidy table. `details[i]` is the JSON result of `manifest["entries"][i]`, or None."""

    manifest: dict[str, Any]
    rows: list[dict[str, Any]]
    details: list[dict[str, Any] | None]
    complete: bool

    @property
    def columns(self) -> list[str]:
        counted = ["replicates"] * (self.manifest["task"] == "simulate")
        return [*self.manifest["variables"], *Row._fields, "model_label", "label", *counted]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns).astype(dict.fromkeys(Row._fields[3:], float))

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "complete": self.complete}

    def __repr__(self) -> str:
        frame = self.to_frame().drop(columns=["model", "procedure"])
        frame = frame.drop(columns="model_label") if frame.model_label.nunique() < 2 else frame
        shown = frame.to_string(index=False, max_rows=60, max_colwidth=40)
        return f"{self.manifest['title']}{'' if self.complete else ' (incomplete)'}\n{shown}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def load(folder: str | os.PathLike[str]) -> StudyResults:
    """All that a study has saved, also while it runs or after it was killed."""
    store = Store(Path(folder))
    manifest, rows, details, complete = store.manifest(), [], [], True
    for entry in manifest["entries"]:
        record = store.cell(entry["key"])
        details.append(result := record.get("result"))
        complete &= record.get("complete", False)
        if result is None:
            continue
        counted = {"replicates": result["replicates"]} if "replicates" in result else {}
        complete &= (
            manifest["target_stderr"] != {} or counted.get("replicates", 1e99) >= manifest["replicates"]
        )
        for index, row in enumerate(result["rows"]):
            label = entry["labels"][index * len(entry["labels"]) // len(result["rows"])]
            rows.append(
                entry["variables"] | row | {"model_label": entry["model_label"], "label": label} | counted
            )
    return StudyResults(manifest, rows, details, complete)
