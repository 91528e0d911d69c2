"""Feasible sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfdr.analytic.adversary import Adversary
from jaxfdr.core.results import draw
from jaxfdr.plots.style import Figure, legend_below, line, new_figure, plain, series
from jaxfdr.search.feasible import FeasibleSet, signs_note

_PATH_LOOK = {"linestyle": "-", "linewidth": 0.8, "markersize": 3, "markevery": 0.08}
_WIDEST_PAIRED_LABEL = 60


@draw.register(FeasibleSet)
def plot_feasible_sets(*sets: FeasibleSet, heights: Sequence[float] = (), title: str = "") -> Figure:
    """Linear and log(1 + risk) axes. The two-point paths and the guide lines are those of the first set."""
    shared, labels = _labels(sets)
    figure, (linear, logged) = new_figure(title or shared, 1, 2, (9.5, 4.6 + 0.17 * len(sets)))
    x_top, y_top = np.vstack([each.boundary for each in sets]).max(0) * 1.05
    paths = [sets[0].two_point_path(height) for height in heights]
    for axes, shift in ((linear, 0), (logged, 1)):
        for index, each in enumerate(sets):
            x, y = _outline(each.boundary).T + shift
            axes.fill(x, y, color=line(index)["color"], alpha=0.08, linewidth=0)
            axes.plot(x, y, label=plain(labels[index], width=130), **line(index))
        for index, (height, path) in enumerate(zip(heights, paths, strict=True), len(sets)):
            axes.plot(
                *path.T + shift, label=f"two-point models of height {height:g}", **series(index) | _PATH_LOOK
            )
        _guides(axes, sets[0].adversary, x_top, shift)
    linear.set(xlim=(-0.02 * x_top, x_top), ylim=(0, y_top))
    logged.set(xscale="log", yscale="log", ylim=(0.9, 1.3 * (1 + y_top)))
    handles, entries = linear.get_legend_handles_labels()
    legend_below(figure, handles, entries, columns=1 if max(map(len, labels)) > _WIDEST_PAIRED_LABEL else 2)
    return figure


def _guides(axes: Any, adversary: Adversary, x_top: float, shift: int) -> None:
    """The lines to compare with, and the names of the axes, to both of which `shift` is added."""
    x = np.expm1(np.linspace(0, np.log1p(x_top), 100))
    axes.plot(x + shift, x + shift, color="0.55", linewidth=0.8, label="equal")
    if adversary.versus is None and adversary.measure == "risk":
        ceiling = 2 * math.log(adversary.n) * (1 + x) - 1
        axes.plot(
            x + shift, ceiling + shift, color="0.35", linewidth=1, linestyle=":", label="inflation 2 log n"
        )
    prefix = f"{shift} + " if shift else ""
    x_name, y_name = (prefix + name.replace("_", " ") for name in adversary.names)
    axes.set(xlabel=x_name, ylabel=y_name)


def _labels(sets: Sequence[FeasibleSet]) -> tuple[str, list[str]]:
    """What all the sets have in common, and what tells each from the others."""
    parts = [
        (
            repr(setting.procedure),
            f"against {setting.versus or 'the oracle'}",
            f"n = {setting.n:,}{signs_note(setting.signs)}",
        )
        for setting in (each.adversary for each in sets)
    ]
    differs = [len(set(column)) > 1 for column in zip(*parts, strict=True)]
    shared = ", ".join(part for part, varies in zip(parts[0], differs, strict=True) if not varies)
    labels = [", ".join(part for part, varies in zip(each, differs, strict=True) if varies) for each in parts]
    return shared, [label or "the feasible set" for label in labels]


def _outline(boundary: np.ndarray) -> np.ndarray:
    """The closed polygon, with points along each edge, as an edge is curved on log axes."""
    near_end = np.geomspace(1e-4, 0.5, 24)
    shares = np.concatenate([[0], near_end, 1 - near_end[::-1], [1]])[:, None]
    return (boundary[:, None] * (1 - shares) + np.roll(boundary, -1, 0)[:, None] * shares).reshape(-1, 2)
