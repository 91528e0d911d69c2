"""The curve that `solve` followed."""

import math
from collections.abc import Sequence
from typing import Any

from jaxfdr.core.results import draw
from jaxfdr.plots.style import Figure, legend_below, new_figure, plain, series
from jaxfdr.search.solving.curve import Point
from jaxfdr.search.solving.solution import Solution

_WIDEST_LINEAR_RATIO = 20
_NEAR = 0.3  # of the answer, on each side


@draw.register
def plot_solution(solution: Solution, *, title: str | None = None) -> Figure:
    """The metric against the field: over all that was searched, and around the answer if there is one."""
    from matplotlib import ticker

    panels = 1 + bool(solution.missed)
    title = solution.answer if title is None else title
    figure, axes = new_figure(title, 1, panels, (4 + 2.6 * panels, 4.4))
    points = solution.points
    _draw_curves(axes[0], solution, -math.inf, math.inf)
    axes[0].set_title("All values tried", fontsize=9)
    if solution.missed:
        _draw_curves(axes[1], solution, *_window(solution))
        axes[1].set_title("Near the answer", fontsize=9)
    for panel in axes:
        panel.set(xlabel=plain(solution.field), ylabel=plain(solution.target.name))
        panel.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=isinstance(points[0].value, int)))
    if 0 < _WIDEST_LINEAR_RATIO * points[0].value < points[-1].value and not 0.9 < points[-1].value <= 1:
        axes[0].set_xscale("log")
        axes[0].xaxis.set_major_formatter("{x:g}")
    handles, labels = axes[0].get_legend_handles_labels()
    legend_below(figure, handles, list(map(plain, labels)), 3 if solution.pilot else 5)
    return figure


def _window(solution: Solution) -> tuple[float, float]:
    """It reaches from one tried value to another, around the whole interval."""
    assert solution.value is not None and solution.met and solution.missed
    near = _NEAR * abs(solution.value)
    ends = solution.low, solution.high, solution.met.value, solution.missed.value
    low, high = min(*ends, solution.value - near), max(*ends, solution.value + near)
    values = [point.value for point in solution.points]
    return (
        max((each for each in values if each <= low), default=low),
        min((each for each in values if each >= high), default=high),
    )


def _draw_curves(panel: Any, solution: Solution, start: float, end: float) -> None:
    def columns(points: Sequence[Point]) -> list[list[float]]:
        shown = [point for point in points if start <= point.value <= end]
        return [[getattr(each, name) for each in shown] for name in ("value", "estimate", "low", "high")]

    values, estimates, lows, highs = columns(solution.points)
    look = series(0) | {"markersize": 3, "linewidth": 1.2}
    panel.fill_between(values, lows, highs, color=look["color"], alpha=0.25, linewidth=0)
    panel.plot(values, estimates, label=f"{solution.target.name}, with its error as a band", **look)
    if pilot := solution.pilot:
        for index, name, points in ((1, "worst", pilot.worst), (4, "best", pilot.best)):
            look = series(index) | {"marker": None, "linewidth": 1}
            panel.plot(*columns(points)[:2], label=f"the {name} prior that the pilot allows", **look)
    panel.axhline(solution.target.level, color="0.4", linestyle=":", linewidth=1, label="target")
    if solution.value is None:
        panel.plot(*solution.best[:2], "k*", markersize=10, label="the best found")
        return
    panel.axvline(solution.value, color="black", linewidth=0.8, label="answer")
    for other in solution.crossings[1:]:
        if start <= other.value <= end:
            label = "another crossing" if other is solution.crossings[1] else None
            panel.axvline(other.value, color="black", linewidth=0.8, linestyle="--", label=label)
    if solution.low < solution.high:
        ends = max(solution.low, values[0]), min(solution.high, values[-1])
        panel.axvspan(*ends, color="0.5", alpha=0.15, linewidth=0, label="its interval")
