"""`load`: a study's folder as a tidy table."""

import dataclasses
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfdr.core.errors import InputError, brief, shorten, unknown
from jaxfdr.core.results import NUMBERS, Metrics, Row, ShownAsText, chosen_metrics, table_cell
from jaxfdr.core.tables import Table
from jaxfdr.study.store import Store

if TYPE_CHECKING:
    import pandas as pd

_CUT_SHORT = "cut short"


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

    def differences(self, baseline: str | int = 0) -> "StudyResults":
        """In each cell, each other procedure minus `baseline`, with standard errors from paired replicates.

        `baseline` is a label or an index. Of three or more procedures, it must be the study's first.
        """
        if self.manifest["task"] != "simulate":
            raise InputError("Only a study whose task is simulate has paired differences.")
        entries = self.manifest["entries"]
        labels = entries[0]["labels"]
        if len(labels) < 2:
            raise InputError("Differences need a study with at least two procedures.")
        base = labels[baseline] if baseline in range(-len(labels), len(labels)) else baseline
        if base not in labels:
            raise unknown("procedure", baseline, labels)
        if base != labels[0] and len(labels) > 2:
            raise InputError(
                f"A study saves the differences from its first procedure, {brief(labels[0])}; "
                f"list {brief(base)} first, and run it again."
            )
        named = {"labels": [f"{label} - {base}" for label in labels if label != base]}
        rows = []
        for entry, result in zip(entries, self.details, strict=True):
            if result is not None:
                found = _stored_rows(result | {"rows": result["differences"]})
                found = found if base == labels[0] else [_reversed(row, result) for row in found]
                if _CUT_SHORT in result["rows"][0]["figure_kind"]:
                    found = [_qualified(row, result, self.manifest, is_complete=False) for row in found]
                rows += _labelled_rows(entry | named, result | {"rows": [row.to_json() for row in found]})
        return dataclasses.replace(self, rows=rows)

    def to_frame(self) -> "pd.DataFrame":
        """The rows as a pandas frame, with a column for each variable of the grid."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns).astype(dict.fromkeys(NUMBERS, float))

    def to_dict(self) -> dict[str, Any]:
        """The results as JSON values."""
        return {"rows": self.rows, "complete": self.complete}

    def to_markdown(self, metrics: Metrics = None) -> str:
        """A row for each setting and procedure, and a column of figures for each of `metrics`."""
        return self._table(metrics).markdown()

    def to_latex(self, metrics: Metrics = None) -> str:
        """The table of `to_markdown` as a LaTeX tabular, which needs the package booktabs."""
        return self._table(metrics).latex()

    def _table(self, metrics: Metrics) -> Table:
        rows = list(map(Row.from_json, self.rows))
        columns = chosen_metrics(rows, metrics)
        keys = {name: name for name in self.manifest["variables"]}
        if len({record["model_label"] for record in self.rows}) > 1:
            keys["model"] = "model_label"
        keys["procedure"] = "procedure" if self.manifest["task"] == "tune" else "label"
        entries = (
            ([record[name] for name in keys.values()], row.metric, table_cell(row))
            for record, row in zip(self.rows, rows, strict=True)
            if row.metric in columns
        )
        return Table.of(list(keys), columns, entries)

    def __repr__(self) -> str:
        frame = self.to_frame().drop(columns=["model", "procedure"])
        if frame.model_label.nunique() < 2:
            frame = frame.drop(columns="model_label")
        for name in frame.columns.drop("figure_kind"):  # a caveat must not be cut off
            frame[name] = frame[name].map(lambda cell: shorten(cell, 40) if isinstance(cell, str) else cell)
        shown = frame.to_string(index=False, max_rows=60)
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
        result = record.get("result")
        is_complete = meets_goal(record, manifest)
        complete &= is_complete
        if result is not None:
            result["rows"] = [
                _qualified(row, result, manifest, is_complete).to_json() for row in _stored_rows(result)
            ]
            rows += _labelled_rows(entry, result)
        details.append(result)
    return StudyResults(manifest, rows, details, complete)


def _reversed(row: Row, result: dict[str, Any]) -> Row:
    """The first of two procedures minus the second, from the second minus the first."""
    name = f"{result['rows'][0]['procedure']} - {result['rows'][-1]['procedure']}"
    return row._replace(procedure=name, estimate=0 - row.estimate, low=0 - row.high, high=0 - row.low)


def misses_target(row: Row, targets: dict[str, float]) -> bool:
    """Whether the row needs more replicates to meet `target_stderr`."""
    # The interval speaks for an event too rare to have been seen, whose standard error is 0.
    return max(row.stderr, (row.high - row.low) / 4) > targets.get(row.metric, math.inf)


def meets_goal(record: dict[str, Any], manifest: dict[str, Any]) -> bool:
    """Whether a saved cell has all that the manifest's task, replicates and targets ask for."""
    if manifest["task"] != "simulate" or "result" not in record:
        return bool(record.get("complete"))
    if record["result"]["replicates"] >= manifest["replicates"]:
        return True
    # A cell may have been complete for an earlier run, which asked for fewer replicates or less precision.
    targets = manifest["target_stderr"]
    missed = any(misses_target(row, targets) for row in _stored_rows(record["result"]))
    return bool(targets) and record["complete"] and not missed


def _qualified(row: Row, result: dict[str, Any], manifest: dict[str, Any], is_complete: bool) -> Row:
    """Says where the row falls short of this study. Its cell cannot, as other studies may share that."""
    if not is_complete:
        return row.qualified(f"{_CUT_SHORT} at {result.get('replicates')} replicates")
    targets = manifest["target_stderr"]
    lacks_stderr = row.metric in targets and math.isnan(row.stderr) and not math.isnan(row.estimate)
    row = row.qualified("target_stderr not met: no finite standard error", lacks_stderr)
    return row.qualified("target_stderr not met at the replicate limit", misses_target(row, targets))


def _stored_rows(result: dict[str, Any]) -> list[Row]:
    return [
        Row.from_json(row) if "figure_kind" in row else _with_kind_from_note(row, result["note"], index == 0)
        for index, row in enumerate(result["rows"])
    ]


def _with_kind_from_note(stored: dict[str, Any], note: str, is_objective: bool) -> Row:
    """Format 1 allows a row without a kind, as 0.2.0 wrote them. The result's note then tells it."""
    is_search = "A lower bound on the worst case" in note
    is_oracle = is_search and stored["metric"] == "oracle_risk"  # a search computes it from the means
    kind = "simulated" if "95% interval" in note and not is_oracle else "computed"
    return (
        Row.from_json(stored | {"figure_kind": kind})
        .qualified("tolerance not met", "above the tolerance" in note and not is_oracle)
        .qualified("lower bound on the worst case", is_search and is_objective)
        .qualified("under the worst model found", is_search and not is_objective)
        .qualified("negative means not searched", "means of at least 0" in note + stored["model"])
        .qualified("tuned to a local optimum", "A local optimum" in note)
    )


def _labelled_rows(entry: dict[str, Any], result: dict[str, Any]) -> list[dict[str, Any]]:
    """A result's rows, with the study's columns. They come by procedure, with as many for each."""
    labels, rows = entry["labels"], result["rows"]
    counted = {"replicates": result["replicates"]} if "replicates" in result else {}
    model = {"model_label": entry["model_label"]}
    return [
        entry["variables"] | row | model | {"label": labels[index * len(labels) // len(rows)]} | counted
        for index, row in enumerate(rows)
    ]
