"""A study's outputs: the CSV, the figures, and one HTML page that needs no other file."""

import base64
import io
from collections import Counter
from typing import Any

from jaxfdr.core.errors import shorten
from jaxfdr.core.results import NUMBERS, Row, rounded_cells
from jaxfdr.core.spreadsheet import write_csv
from jaxfdr.study.definition import Study
from jaxfdr.study.results import StudyResults
from jaxfdr.study.store import Store
from jaxfdr.study.tasks import TASKS

_MOST_SHOWN_ROWS = 3000
_WIDEST_CELL = 70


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
    from jaxfdr.plots.style import export
    from jaxfdr.study.figures import figures

    images = []
    for number, figure in enumerate(figures(study, results), 1):
        files = export(figure)
        for kind, content in files.items():
            store.write(f"figures/{number}.{kind}", content)
        images.append({"data": base64.b64encode(files["png"]).decode(), "title": figure.get_suptitle()})
    return images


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
