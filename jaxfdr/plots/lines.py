"""Tidy figures against a variable."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from jaxfdr.plots.style import new_figure, plain, series


def plot_lines(
    frame: pd.DataFrame,
    x: str,
    *,
    by: str | Sequence[str] = "procedure",
    panels: str = "metric",
    title: str = "",
    log: str = "",
) -> Figure:
    """`estimate` against column `x`, between `low` and `high`. `log` holds "x", "y", both or neither.

    There is a line for each value of the columns `by`, and a panel for each value of `panels`.
    """
    keys = [by] if isinstance(by, str) else list(by)
    names, lines = list(dict.fromkeys(frame[panels])), list(frame.groupby(keys, sort=False))
    columns = 2 if len(names) == 4 else min(3, len(names))
    rows, width = math.ceil(len(names) / columns), max(6.4, 3.4 * columns)
    labels = [_label(keys, values) for values, _ in lines]
    legend_columns = max(1, min(5, int(width * 14 / (8 + max(map(len, labels))))))
    title_lines = len(title) // int(11 * width)
    size = (
        width,
        0.2 * title_lines
        + 0.8
        + (3.2 if columns == 1 else 2.6) * rows
        + 0.2 * math.ceil(len(lines) / legend_columns),
    )
    figure, axes = new_figure(title, rows, columns, size)
    log = log if frame[x].nunique() > 1 else log.replace("x", "")  # a log axis needs a range
    for panel in axes:
        panel.set(**{f"{axis}scale": "log" for axis in "xy" if axis in log})
    handles = {}
    for index, (_, points) in enumerate(lines):
        for name, part in points.sort_values(x, kind="stable").groupby(panels):
            panel, look = axes[names.index(name)], series(index) | {"markersize": 4, "linewidth": 1.2}
            if len(part) > 16:
                panel.fill_between(part[x], part.low, part.high, color=look["color"], alpha=0.25, linewidth=0)
                (handles[index],) = panel.plot(part[x], part.estimate, markevery=0.15, **look)
            else:
                reach = [(part.estimate - part.low).clip(lower=0), (part.high - part.estimate).clip(lower=0)]
                handles[index] = panel.errorbar(part[x], part.estimate, reach, capsize=2, **look)
            panel.set(xlabel=plain(x), ylabel=plain(", ".join(dict.fromkeys(part.metric))))
            panel.set_title("" if panels == "metric" else plain(_label([panels], (name,)), 45), fontsize=9)
    for panel in axes[len(names) :]:
        panel.remove()
    shown = [plain(label, 100) for label in labels]
    figure.legend(
        handles.values(), shown, loc="outside lower center", ncols=legend_columns, fontsize=8, frameon=False
    )
    return figure


def _label(keys: list[str], values: tuple) -> str:
    named = ("procedure", "model", "label", "model_label")
    return ", ".join(str(v) if k in named else f"{k} = {v}" for k, v in zip(keys, values, strict=True))
