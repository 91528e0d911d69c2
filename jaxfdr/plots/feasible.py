"""Feasible sets."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxfdr.analytic.feasible import FeasibleSet
from jaxfdr.plots.style import line, new_figure, plain, series


def plot_feasible_sets(sets: Sequence[FeasibleSet], heights: Sequence[float] = (), title: str = "") -> Figure:
    """Linear and log(1 + risk) axes. The two-point paths and the guide lines are those of the first set."""
    first, (shared, labels) = sets[0].adversary, _labels(sets)
    figure, (linear, logged) = new_figure(title or shared, 1, 2, (9.5, 4.6 + 0.17 * len(sets)))
    top = np.vstack([each.boundary for each in sets]).max(0) * 1.05
    guide = np.expm1(np.linspace(0, np.log1p(top[0]), 100))
    paths = [sets[0].two_point_path(height) for height in heights]
    for axes, shift in ((linear, 0), (logged, 1)):
        for index, each in enumerate(sets):
            x, y = _outline(each.boundary).T + shift
            axes.fill(x, y, color=line(index)["color"], alpha=0.08, linewidth=0)
            axes.plot(x, y, label=plain(labels[index], 130), **line(index))
        for index, (height, path) in enumerate(zip(heights, paths, strict=True), len(sets)):
            look = series(index) | {"linestyle": "-", "linewidth": 0.8, "markersize": 3, "markevery": 0.08}
            axes.plot(*path.T + shift, label=f"two-point models of height {height:g}", **look)
        axes.plot(guide + shift, guide + shift, color="0.55", linewidth=0.8, label="equal")
        if first.versus is None and first.measure == "risk":
            ceiling = 2 * math.log(first.n) * (1 + guide) - 1 + shift
            axes.plot(
                guide + shift, ceiling, color="0.35", linewidth=1, linestyle=":", label="inflation 2 log n"
            )
        x_name, y_name = (("1 + " * shift) + name.replace("_", " ") for name in first.names)
        axes.set(xlabel=x_name, ylabel=y_name)
    linear.set(xlim=(-0.02 * top[0], top[0]), ylim=(0, top[1]))
    logged.set(xscale="log", yscale="log", ylim=(0.9, 1.3 * (1 + top[1])))
    figure.legend(
        *linear.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=1 if max(map(len, labels)) > 60 else 2,
        fontsize=8,
        frameon=False,
    )
    return figure


def _labels(sets: Sequence[FeasibleSet]) -> tuple[str, list[str]]:
    """What all the sets have in common, and what tells each from the others."""
    parts = [
        (repr(a.procedure), f"against {a.versus or 'the oracle'}", f"n = {a.n:,}")
        for a in (each.adversary for each in sets)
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
