"""A study's outputs: the CSV, the figures, and one HTML page that needs no other file."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.core.errors import shorten
from jaxfdr.core.metrics import usual_metrics
from jaxfdr.core.results import NUMBERS, Result, Row, rounded_cells
from jaxfdr.core.spreadsheet import write_csv
from jaxfdr.plots.lines import plot_lines
from jaxfdr.plots.style import Figure, export
from jaxfdr.search.feasible import FeasibleSet
from jaxfdr.study.definition import Cell, Plot, Study
from jaxfdr.study.results import StudyResults
from jaxfdr.study.store import Store
from jaxfdr.study.tasks import TASKS

_MOST_SHOWN_ROWS = 3000
_WIDEST_CELL = 70
_MOST_SERIES = 40
_MOST_ADDED_PANELS = 5
_USUAL_METRICS = ("fdr", "power", "risk", "inflation")


def write_table(results: StudyResults, store: Store) -> None:
    columns = results.columns
    text = io.StringIO()
    write_csv(text, columns, ([row[name] for name in columns] for row in results.rows))
    store.write("results.csv", text.getvalue().encode())


def write_report(study: Study, results: StudyResults, store: Store) -> None:
    import jinja2

    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxfdr.study", "."), autoescape=True)
    page = environment.get_template("report.html").render(
        manifest=results.manifest, images=_write_figures(study, results, store), **_table(study, results)
    )
    store.write("report.html", page.encode())


def _write_figures(study: Study, results: StudyResults, store: Store) -> list[dict[str, str]]:
    """Returns the images for the page."""
    images = []
    for number, figure in enumerate(_figures(study, results), 1):
        files = export(figure)
        for kind, content in files.items():
            store.write(f"figures/{number}.{kind}", content)
        images.append({"data": base64.b64encode(files["png"]).decode(), "title": figure.get_suptitle()})
    return images


def _figures(study: Study, results: StudyResults) -> Iterator[Figure]:
    """The study's plots. Without any, the main and added metrics against the last numeric variable."""
    frame = results.to_frame()
    varying = [name for name in ("label", "model_label", *study.grid) if frame[name].nunique() > 1]
    numeric = [name for name in varying if frame[name].dtype.kind in "if"]
    usual = usual_metrics()
    added = dict.fromkeys(name for cell in study.cells.values() for name in cell.metrics if name not in usual)
    main = *_USUAL_METRICS, *list(added)[:_MOST_ADDED_PANELS]
    if study.task in ("solve", "worst_case", "tune"):  # the first row is the answer
        answers = (cell.metrics[0] for cell in study.cells.values())
        main = tuple(dict.fromkeys([*answers, *(() if study.task == "solve" else _USUAL_METRICS)]))
    for plot in study.plots or [Plot(numeric[-1] if numeric else None, main)]:
        title = plot.title or study.title
        if study.task == "feasible_set":
            pairs = list(zip(study.entries, results.details, strict=True))[:_MOST_SERIES]
            sets = [_feasible_set(study.cells[entry.key], saved) for entry, saved in pairs]
            yield sets[0].plot(*sets[1:], heights=plot.heights, title=title)
        elif plot.x is None:
            names = frame[varying or ["label"]].astype(str).agg(", ".join, axis=1)
            rows = [
                Row.from_json(row)._replace(model=title, procedure=name)
                for row, name in zip(results.rows, names, strict=True)
            ]
            yield Result(tuple(rows[: _MOST_SERIES * frame.metric.nunique()]), "").plot()
        elif frame.metric.isin(plot.metrics).any():
            by = [name for name in varying if name not in (plot.x, plot.panels)] or ["label"]
            shown = frame[frame.metric.isin(plot.metrics)]
            shown = shown[shown.groupby(by, sort=False).ngroup() < _MOST_SERIES]
            yield plot_lines(shown, plot.x, by=by, panels=plot.panels, title=title, log=plot.log)


def _feasible_set(cell: Cell, saved: Any) -> FeasibleSet:
    arguments = dict(cell.arguments)
    tolerance = arguments.pop("tolerance")
    rows = tuple(map(Row.from_json, saved["rows"]))
    boundary, directions, outer = (np.array(saved[name]) for name in ("boundary", "directions", "outer"))
    return FeasibleSet(rows, saved["note"], boundary, directions, outer, Adversary(**arguments), tolerance)


def _table(study: Study, results: StudyResults) -> dict[str, Any]:
    """The page's table, whose first `text_columns` hold text."""
    if TASKS[study.task].takes_model:
        names = {"model": "model_label", "procedure": "label"}
    else:  # a search's own findings are its model, and the procedure that it tuned
        names = {"procedure": "procedure", "model": "model"}
    labels = [*study.grid, *names.values()]
    counts = ["replicates"] if study.task == "simulate" else []
    table = [
        [shorten(str(row[name]), _WIDEST_CELL) for name in labels]
        + rounded_cells(Row.from_json(row))
        + [f"{row[name]:,}" for name in counts]
        + [row["figure_kind"]]
        for row in results.rows[:_MOST_SHOWN_ROWS]
    ]
    return {
        "header": [*study.grid, *names, "metric", *NUMBERS, *counts, "figure_kind"],
        "table": table,
        "text_columns": len(labels) + 1,
        # Above the figures, and over all rows: the table may be cut, and a curve shows no caveat.
        "caveats": Counter(kind for row in results.rows if ";" in (kind := row["figure_kind"])),
        "row_count": len(results.rows),
    }
