"""A study's outputs: the CSV, the figures, and one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.feasible import FeasibleSet
from jaxfdr.results import Row, rounded_cells, shorten
from jaxfdr.spreadsheet import write_csv
from jaxfdr.study.definition import Plot, Study
from jaxfdr.study.results import StudyResults
from jaxfdr.study.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SHOWN_ROWS = 3000
_MOST_LINES = 40


def write_table(results: StudyResults, store: Store) -> None:
    text = io.StringIO()
    write_csv(text, results.columns, ([row[name] for name in results.columns] for row in results.rows))
    store.write("results.csv", text.getvalue().encode())


def _row(record: dict) -> Row:
    return Row._make(np.nan if record[name] is None else record[name] for name in Row._fields)


def _feasible_sets(study: Study, results: StudyResults) -> list[FeasibleSet]:
    sets = []
    for entry, found in list(zip(study.entries, results.details, strict=True))[:_MOST_LINES]:
        assert found is not None
        arguments = dict(study.cells[entry.key].arguments)
        tolerance, rows = arguments.pop("tolerance"), tuple(map(_row, found["rows"]))
        boundary, directions, outer = (np.array(found[name]) for name in ("boundary", "directions", "outer"))
        sets.append(
            FeasibleSet(rows, found["note"], boundary, directions, outer, Adversary(**arguments), tolerance)
        )
    return sets


def _figures(study: Study, results: StudyResults) -> Iterator["Figure"]:
    from jaxfdr.plots.feasible import plot_feasible_sets
    from jaxfdr.plots.lines import plot_lines
    from jaxfdr.plots.metrics import plot_metrics

    frame = results.to_frame()
    varying = [name for name in ("label", "model_label", *study.grid) if frame[name].nunique() > 1]
    numeric = [name for name in varying if frame[name].dtype.kind in "if"]
    usual = [metric for metric in ("fdr", "power", "risk", "inflation") if metric in set(frame.metric)]
    for plot in study.plots or [Plot(numeric[-1] if numeric else None, usual)]:
        if study.task == "feasible_set":
            yield plot_feasible_sets(_feasible_sets(study, results), plot.heights, plot.title or study.title)
        elif plot.x is None:
            names = frame[varying or ["label"]].astype(str).agg(", ".join, axis=1)
            rows = [
                _row(row)._replace(model=study.title, procedure=name)
                for row, name in zip(results.rows, names, strict=True)
            ]
            yield plot_metrics(rows[: 9 * _MOST_LINES])
        elif len(chosen := frame[frame.metric.isin(plot.metrics)]):
            by = [name for name in varying if name not in (plot.x, plot.panels)] or ["label"]
            chosen = chosen[chosen.groupby(by, sort=False).ngroup() < _MOST_LINES]
            yield plot_lines(
                chosen, plot.x, by=by, panels=plot.panels, title=plot.title or study.title, log=plot.log
            )


def write_report(study: Study, results: StudyResults, store: Store) -> None:
    import jinja2
    from matplotlib import pyplot

    images = []
    for number, figure in enumerate(_figures(study, results), 1):
        for kind in ("pdf", "png"):
            figure.savefig(content := io.BytesIO(), format=kind)
            store.write(f"figures/{number}.{kind}", content.getvalue())
        images.append({"data": base64.b64encode(content.getvalue()).decode(), "title": figure.get_suptitle()})
        pyplot.close(figure)
    # A search's own findings are its model, and the procedure that it tuned.
    named = ["model_label", "label"] if study.task in ("simulate", "exact") else ["procedure", "model"]
    before, after = [*study.grid, *named], ["replicates"] * (study.task == "simulate")
    table = [
        [
            *(shorten(str(row[name]), 70) for name in before),
            *rounded_cells(_row(row)),
            *(f"{row[name]:,}" for name in after),
        ]
        for row in results.rows[:_MOST_SHOWN_ROWS]
    ]
    page = jinja2.Environment(loader=jinja2.PackageLoader("jaxfdr.study", "."), autoescape=True).get_template(
        "report.html"
    )
    header = [
        *study.grid,
        *(name.replace("_label", "").replace("label", "procedure") for name in named),
        *Row._fields[2:],
        *after,
    ]
    content_of = {
        "manifest": results.manifest,
        "images": images,
        "header": header,
        "table": table,
        "texts": len(before) + 1,
    }
    store.write("report.html", page.render(content_of, row_count=len(results.rows)).encode())
