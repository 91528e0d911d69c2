"""Tidy figures: by procedure, or against a variable."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import usual_metrics
from jaxfdr.core.results import Metrics, Result, chosen_metrics, draw
from jaxfdr.core.tables import label_text
from jaxfdr.evaluation.curves import Curves
from jaxfdr.evaluation.sweep import Sweep
from jaxfdr.plots.style import TITLE_CHARACTERS_PER_INCH, Figure, legend_below, new_figure, plain, series

_MOST_BARS = 16  # a longer line gets a band
_BAR_LOOK = {"linestyle": "-", "marker": "_", "solid_capstyle": "butt"}
_LINE_INCHES = 0.2  # the height of a line of the title or the legend
_LEGEND_CHARACTERS_PER_INCH = 14
_LEGEND_HANDLE_CHARACTERS = 8
_MOST_LEGEND_COLUMNS = 5
_MOST_USUAL_PANELS = 9
_SELF_EXPLAINING = ("procedure", "model", "label", "model_label")


def _panels(result: Result, metrics: Metrics) -> list[str]:
    if not result.rows:
        raise InputError("There are no figures to plot.")
    return chosen_metrics(result.rows, metrics)


def _frame_of(result: Result, metrics: Metrics) -> Any:
    """The rows of these metrics, in their order."""
    frame, names = result.to_frame(), _panels(result, metrics)
    return frame.iloc[np.concatenate([np.flatnonzero(frame.metric == name) for name in names])]


@draw.register
def plot_metrics(result: Result, *, metrics: Metrics = None, title: str | None = None) -> Figure:
    """A panel for each metric, with a point and an interval for each procedure."""
    metrics = _panels(result, metrics)
    rows = [row for row in result.rows if row.metric in metrics]
    procedures = list(dict.fromkeys(row.procedure for row in rows))
    panel_rows = math.ceil(len(metrics) / 3)
    size = (10, 0.5 + panel_rows * (0.9 + 0.35 * len(procedures)))
    title = rows[0].model if title is None else title
    figure, axes = new_figure(title, panel_rows, min(3, len(metrics)), size, sharey=True)
    for row in rows:
        panel = axes[metrics.index(row.metric)]
        place = procedures.index(row.procedure)
        reach = [[row.estimate - row.low], [row.high - row.estimate]]
        panel.errorbar(row.estimate, place, xerr=reach, capsize=3, markersize=4, **series(place))
        panel.set_xlabel(plain(row.metric))
    for panel in axes[len(metrics) :]:
        panel.remove()
    axes[0].set_yticks(range(len(procedures)), [plain(label, width=32) for label in procedures])
    axes[0].set_ylim(len(procedures) - 0.5, -0.5)
    return figure


@draw.register
def plot_curves(curves: Curves, *, metrics: Metrics = None, title: str | None = None) -> Figure:
    title = curves.rows[0].model if title is None else title
    return plot_lines(_frame_of(curves, metrics), "time", title=title)


@draw.register
def plot_sweep(
    sweep: Sweep, *, metrics: Metrics = None, x: str | None = None, log: str = "", title: str | None = None
) -> Figure:
    """FDR, power and the added metrics, against `x`: by default the number that takes the most values."""
    if metrics is None:
        others = usual_metrics().keys() - {"fdr", "power"}
        metrics = [name for name in _panels(sweep, None) if name not in others][:_MOST_USUAL_PANELS]
    frame = _frame_of(sweep, metrics)
    x = x or max(sweep.keys, key=lambda key: (frame[key].dtype.kind in "if", frame[key].nunique()))
    checks.choice("x", x, sweep.settings[0])
    # A line joins models that differ in x alone, unless all else moves along with x.
    fields = [name for name in sweep.settings[0] if name not in (x, "model")]
    choices: list[list[str]] = [[], fields, ["model"]]
    rest = next(each for each in choices if frame.groupby([x, *each]).ngroups == frame.model.nunique())
    title = sweep.heading if title is None else title
    return plot_lines(frame, x, by=["procedure", *rest], title=title, log=log)


def plot_lines(
    frame: Any,
    x: str,
    *,
    by: str | Sequence[str] = "procedure",
    panels: str = "metric",
    title: str = "",
    log: str = "",
) -> Figure:
    """`estimate` against column `x`, between `low` and `high`. `log` holds "x", "y", both or neither.

    There is a line for each value of the columns `by`, and a panel for each value of `panels`.
    Panels of one metric share their vertical axis.
    """
    keys = [by] if isinstance(by, str) else list(by)
    names = list(dict.fromkeys(frame[panels]))
    ticks = [] if frame[x].dtype.kind in "iuf" else list(dict.fromkeys(frame[x]))
    frame = frame.assign(_place=[ticks.index(each) for each in frame[x]] if ticks else frame[x])
    lines = list(frame.groupby(keys, sort=False))
    labels = [_label(keys, values) for values, _ in lines]
    figure, axes, legend_columns = _sized_figure(title, len(names), labels, frame.metric.nunique() == 1)
    if ticks or frame[x].nunique() < 2:
        log = log.replace("x", "")  # a log axis needs a range
    for panel, name in zip(axes, names, strict=True):
        metrics = dict.fromkeys(frame.metric[frame[panels] == name])
        panel.set(**{f"{axis}scale": "log" for axis in "xy" if axis in log})
        panel.set(xlabel=plain(x), ylabel=plain(", ".join(metrics)))
        panel.tick_params(which="both", labelleft=True)
        if ticks:
            panel.set_xticks(
                range(len(ticks)), [plain(str(each), max(12, 48 // len(ticks))) for each in ticks]
            )
        if panels != "metric":
            panel.set_title(plain(_label([panels], (name,)), width=45), fontsize=9)
    handles = {}
    for index, (_, points) in enumerate(lines):
        points = points.sort_values("_place", kind="stable")
        numbers = [points[column].to_numpy() for column in ("_place", "estimate", "low", "high")]
        for name, rows in points.groupby(panels).indices.items():
            handles[index] = _draw_line(axes[names.index(name)], index, *(each[rows] for each in numbers))
    legend_below(figure, handles.values(), [plain(label, width=100) for label in labels], legend_columns)
    return figure


def _sized_figure(title: str, panels: int, labels: list[str], same_y: bool) -> tuple[Figure, list[Any], int]:
    """A figure with room for its title, panels and legend; the panels; and the legend's columns."""
    columns = 2 if panels == 4 else min(3, panels)
    rows = math.ceil(panels / columns)
    width = max(6.4, 3.4 * columns)
    entry_characters = _LEGEND_HANDLE_CHARACTERS + max(map(len, labels))
    fitting = width * _LEGEND_CHARACTERS_PER_INCH / entry_characters
    legend_columns = int(np.clip(fitting, 1, _MOST_LEGEND_COLUMNS))
    title_lines = len(title) // int(TITLE_CHARACTERS_PER_INCH * width)
    text_lines = title_lines + math.ceil(len(labels) / legend_columns)
    panel_height = 3.2 if columns == 1 else 2.6
    height = 0.8 + panel_height * rows + _LINE_INCHES * text_lines
    figure, axes = new_figure(title, rows, columns, (width, height), sharey=same_y)
    for spare in axes[panels:]:
        spare.remove()
    return figure, axes[:panels], legend_columns


def _draw_line(panel: Any, index: int, x: Any, estimate: Any, low: Any, high: Any) -> Any:
    look = series(index) | {"markersize": 4, "linewidth": 1.2}
    if len(x) > _MOST_BARS:
        panel.fill_between(x, low, high, color=look["color"], alpha=0.25, linewidth=0)
        return panel.plot(x, estimate, markevery=0.15, **look)[0]
    # All the bars as one broken line, which draws several times faster than `errorbar`.
    ends = np.column_stack([np.minimum(low, estimate), np.maximum(high, estimate), np.full(len(x), np.nan)])
    panel.plot(np.repeat(x, 3), ends.ravel(), **look | _BAR_LOOK)
    return panel.plot(x, estimate, **look)[0]


def _label(keys: list[str], values: tuple) -> str:
    pairs = zip(keys, map(label_text, values), strict=True)
    return ", ".join(value if key in _SELF_EXPLAINING else f"{key} = {value}" for key, value in pairs)
