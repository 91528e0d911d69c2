"""Procedures side by side."""

import math

from jaxfdr.core.results import Result, draw
from jaxfdr.plots.style import Figure, new_figure, plain, series


@draw.register
def plot_metrics(result: Result) -> Figure:
    """A panel for each metric, with a point and an interval for each procedure."""
    rows = result.rows
    metrics = list(dict.fromkeys(row.metric for row in rows))
    procedures = list(dict.fromkeys(row.procedure for row in rows))
    panel_rows = math.ceil(len(metrics) / 3)
    size = (10, 0.5 + panel_rows * (0.9 + 0.35 * len(procedures)))
    figure, axes = new_figure(rows[0].model, panel_rows, 3, size, sharey=True)
    for row in rows:
        panel = axes[metrics.index(row.metric)]
        place = procedures.index(row.procedure)
        reach = [[row.estimate - row.low], [row.high - row.estimate]]
        panel.errorbar(row.estimate, place, xerr=reach, capsize=3, markersize=4, **series(place))
        panel.set_xlabel(row.metric)
    for panel in axes[len(metrics) :]:
        panel.remove()
    axes[0].set_yticks(range(len(procedures)), [plain(label, width=32) for label in procedures])
    axes[0].set_ylim(len(procedures) - 0.5, -0.5)
    return figure
