"""The winner of a search."""

import numpy as np
from matplotlib.figure import Figure

from jaxfdr.plots.style import new_figure, series
from jaxfdr.results import Row


def plot_worst_means(means: np.ndarray, figure_row: Row) -> Figure:
    """Each non-zero mean against its position."""
    title = f"{figure_row.procedure}\nWorst means found: {figure_row.metric} {figure_row.estimate:.4g}"
    figure, (axes,) = new_figure(title)
    support, colour = np.flatnonzero(means), series(0)["color"]
    axes.vlines(support, 0, means[support], color=colour, linewidth=1)
    axes.plot(support, means[support], "o", color=colour, markersize=4)
    axes.plot([0, len(means) - 1], [0, 0], color=colour)
    axes.set(xlabel="test, counted from 0", ylabel="mean")
    return figure
