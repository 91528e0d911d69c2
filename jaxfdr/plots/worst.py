"""The results of searches."""

from typing import Any

import numpy as np
from scipy import special

from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.core.results import draw
from jaxfdr.data.live import LiveStream
from jaxfdr.models.fixed import Spikes
from jaxfdr.plots.style import Figure, line, new_figure, plain, series
from jaxfdr.search.favorable import LeastFavorable
from jaxfdr.search.tuning import Tuning
from jaxfdr.search.worst import WorstCase

_WIDE = (9.5, 3.8)
_COLOUR = series(0)["color"]
_MOST_SHOWN_TIMES = 1000
_LARGEST_SHADED_MEAN = 45  # one far above any cutoff would wash out the rest


def _stems(axes: Any, x: np.ndarray, y: np.ndarray, base: float = 0) -> None:
    axes.vlines(x, base, y, color=_COLOUR, linewidth=1)
    axes.plot(x, y, "o", color=_COLOUR, markersize=3.5)


def _means(axes: Any, means: np.ndarray) -> None:
    _stems(axes, np.flatnonzero(means), means[means != 0])
    axes.plot([0, len(means) - 1], [0, 0], color=_COLOUR)


def _prior(axes: Any, atoms: np.ndarray, weights: np.ndarray) -> None:
    spans_decades = weights.min() < 0.01 * weights.max()
    _stems(axes, atoms, weights, weights.min() / 10 if spans_decades else 0)
    axes.set(xlabel="mean", ylabel="prior probability", yscale="log" if spans_decades else "linear")


def _title(result: Any, what: str) -> str:
    row = result.rows[0]
    return f"{row.procedure}\n{what}: {row.metric} {row.estimate:.4g} ± {(row.high - row.low) / 2:.1g}"


@draw.register
def plot_search(result: WorstCase) -> Figure:
    """The winner, and each start's best score by round."""
    if isinstance(result.model, AdaptiveMeans):
        return plot_process(result)
    figure, (winner, progress) = new_figure(_title(result, "The worst found"), 1, 2, _WIDE)
    model = result.model
    if isinstance(model, Spikes):
        winner.stairs([model.height, 0], [1, model.count + 1, model.n + 1], baseline=None, color=_COLOUR)
        winner.set(xscale="log", xlabel="tests, largest mean first", ylabel="mean")
    elif hasattr(result, "atoms"):
        _prior(winner, result.atoms, result.weights)
    elif not hasattr(result, "means"):
        winner.text(0, 0.5, plain(repr(model), width=50))
        winner.set_axis_off()
    else:
        _means(winner, result.means)
        winner.set(xlabel="test, counted from 0", ylabel="mean")
    for index, history in enumerate(result.histories):
        progress.plot(history, label=f"start {index + 1}", markersize=3, **series(index))
    if result.upper_bound is not None:
        progress.axhline(result.upper_bound, color="0.4", linewidth=1, label="upper bound")
    progress.set(xlabel="round (the last is the gradient ascent)", ylabel=plain(result.rows[0].metric))
    progress.xaxis.get_major_locator().set_params(integer=True)
    progress.legend(fontsize=8)
    return figure


def plot_process(result: WorstCase) -> Figure:
    """The worst mean by time and wealth, and one realisation of it."""
    model = result.model
    assert isinstance(model, AdaptiveMeans)
    figure, (policy, path) = new_figure(_title(result, "The worst process"), 1, 2, _WIDE)
    wealths, table = model.table()
    stride = max(1, model.n // _MOST_SHOWN_TIMES)
    top = 1.3 * abs(table[abs(table) < _LARGEST_SHADED_MEAN]).max(initial=1)
    signed = table.min() < 0
    image = policy.pcolormesh(
        np.arange(0, model.n, stride),
        wealths,
        table[::stride].T,
        cmap="RdGy" if signed else "Greys",
        vmin=-top if signed else 0,
        vmax=top,
        rasterized=True,
    )
    figure.colorbar(image, ax=policy, label="worst mean")
    means, visited = _realisation(model)
    policy.plot(visited, color=series(1)["color"], linewidth=1.2, label="wealth in one realisation")
    policy.set(xlabel="test", ylabel="wealth", yscale="log")
    policy.legend(fontsize=8, loc="upper right")
    _means(path, means)
    path.set(xlabel="test", ylabel="mean in that realisation")
    return figure


def _realisation(model: AdaptiveMeans) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each test in one run, and the wealth before it."""
    streams = [LiveStream(rule) for rule in model.watched]
    means = np.zeros(model.n)
    wealths = np.zeros(model.n)
    for test, noise in enumerate(np.random.default_rng(0).normal(size=model.n)):
        means[test] = model.mean_at(test, [stream.wealth for stream in streams])
        wealths[test] = streams[-1].wealth
        z = means[test] + noise
        pvalue = 2 * special.ndtr(-abs(z)) if model.against.sides == 2 else special.ndtr(-z)
        for stream in streams:
            stream.test(pvalue)
    return means, wealths


@draw.register
def plot_least_favorable(result: LeastFavorable) -> Figure:
    """The prior, and the minimax estimator."""
    row = result.rows[0]
    title = f"{row.model}\nMinimax risk {row.estimate:.6g}, gap {result.gap:.1g}"
    figure, (prior, rule) = new_figure(title, 1, 2, _WIDE)
    _prior(prior, result.atoms, result.weights)
    y = np.linspace(-1, 1, 400) * min(result.atoms.max() + 3, 10)
    rule.plot(y, result.estimator(y), label="minimax estimate", **line(0))
    rule.plot(y, y, label="y", linewidth=1, **line(1))
    rule.set(xlabel="y", ylabel="estimate")
    rule.legend(fontsize=8)
    return figure


@draw.register
def plot_tuning(result: Tuning) -> Figure:
    """The worst case of each iterate."""
    figure, (axes,) = new_figure(_title(result, "Tuned worst case"))
    axes.plot(result.history, markersize=2, **series(0))
    axes.set(xlabel="iteration", ylabel=plain(f"worst {result.rows[0].metric}"))
    return figure
