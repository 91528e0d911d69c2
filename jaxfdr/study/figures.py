"""The figures of a study's report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.core.results import Result, Row
from jaxfdr.plots.lines import plot_lines
from jaxfdr.search.feasible import FeasibleSet
from jaxfdr.study.definition import Cell, Plot, Study
from jaxfdr.study.results import StudyResults

_MOST_SERIES = 40
_MOST_POINTS = 9 * _MOST_SERIES  # a simulation has nine metrics
_USUAL_METRICS = ("fdr", "power", "risk", "inflation")


def figures(study: Study, results: StudyResults) -> Iterator[Figure]:
    """The study's plots. Without any, the usual metrics against the last variable that holds numbers."""
    frame = results.to_frame()
    varying = [name for name in ("label", "model_label", *study.grid) if frame[name].nunique() > 1]
    numeric = [name for name in varying if frame[name].dtype.kind in "if"]
    for plot in study.plots or [Plot(numeric[-1] if numeric else None, _USUAL_METRICS)]:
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
            yield Result(tuple(rows[:_MOST_POINTS]), "").plot()
        elif frame.metric.isin(plot.metrics).any():
            by = [name for name in varying if name not in (plot.x, plot.panels)] or ["label"]
            shown = _first_series(frame[frame.metric.isin(plot.metrics)], by)
            yield plot_lines(shown, plot.x, by=by, panels=plot.panels, title=title, log=plot.log)


def _first_series(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return frame[frame.groupby(by, sort=False).ngroup() < _MOST_SERIES]


def _feasible_set(cell: Cell, saved: Any) -> FeasibleSet:
    arguments = dict(cell.arguments)
    tolerance = arguments.pop("tolerance")
    rows = tuple(map(Row.from_json, saved["rows"]))
    boundary, directions, outer = (np.array(saved[name]) for name in ("boundary", "directions", "outer"))
    return FeasibleSet(rows, saved["note"], boundary, directions, outer, Adversary(**arguments), tolerance)
