"""The results of searches."""

from typing import Any

import numpy as np
from scipy import special

from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.core.results import draw
from jaxfdr.data.live import LiveStream
from jaxfdr.evaluation.proportions import false_shares
from jaxfdr.models.fixed import Spikes
from jaxfdr.models.grouped import Groups
from jaxfdr.plots.style import Figure, line, new_figure, plain, series
from jaxfdr.search.audit import Audit
from jaxfdr.search.favorable import LeastFavorable
from jaxfdr.search.outcome import WorstCase
from jaxfdr.search.tuning import Tuning
from jaxfdr.search.wording import counted, figure_words, metric_words

_WIDE, _WIDER = (9.5, 3.8), (12.5, 3.8)
_MOST_SHOWN_GROUPS = 10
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


def _groups(axes: Any, model: Groups) -> None:
    """A row for each group, as their sizes can differ a billionfold."""
    rows = np.arange(len(model.sizes))
    axes.barh(rows, model.means, height=0.5, color=_COLOUR)
    axes.plot(model.means, rows, "o", color=_COLOUR, markersize=3.5)
    labels = [counted(size, "test") for size in model.sizes]
    if model.loadings.any():
        loadings = (", ".join(f"{each:g}" for each in np.ravel(row)) for row in model.loadings)
        labels = [f"{label}\nloading {text}" for label, text in zip(labels, loadings, strict=True)]
    axes.set_yticks(rows, labels)
    axes.set(xlabel="mean of each group", ylim=(len(rows) - 0.5, -0.5))


def _winner(axes: Any, result: Any) -> None:
    model = result.model
    if isinstance(model, Groups) and len(model.sizes) <= _MOST_SHOWN_GROUPS:
        _groups(axes, model)
    elif isinstance(model, Spikes | Groups):
        means, counts = model.marginal()
        order = np.argsort(-abs(means), kind="stable")
        axes.stairs(means[order], 1 + np.append(0, counts[order].cumsum()), baseline=None, color=_COLOUR)
        axes.set(xscale="log", xlabel="tests, largest mean first", ylabel="mean")
    elif hasattr(result, "atoms"):
        _prior(axes, result.atoms, result.weights)
    elif hasattr(result, "means"):
        _means(axes, result.means)
        axes.set(xlabel="test, counted from 0", ylabel="mean")
    else:
        axes.text(0, 0.5, plain(repr(model), width=50))
        axes.set_axis_off()


def _false_shares(axes: Any, result: Any) -> None:
    """A mean near its limit can hide rare replicates in which most discoveries are false."""
    shares, counts = false_shares(result.model, result.procedure)
    edges = np.linspace(-0.0125, 1.0125, 42)
    axes.hist(shares, edges, weights=counts / counts.sum(), color=_COLOUR, log=True, rwidth=0.85)
    fdr = result.get("fdr").estimate
    axes.axvline(fdr, label=f"its mean, the FDR: {fdr:.4g}", **line(1))
    axes.set_ylim(0.5 / counts.sum(), 2)  # a fitted log axis would make the least bar look empty
    axes.set(xlabel="false discovery proportion", ylabel=f"share of {int(counts.sum()):,} replicates")
    axes.legend(fontsize=8)


def _title(result: Any, what: str) -> str:
    row = result.rows[0]
    return f"{row.procedure}\n{what}: {metric_words(row.metric)} {figure_words(row)}"


@draw.register
def plot_search(result: WorstCase) -> Figure:
    """The winner, for an error rate its false discovery proportions, and each start's best score by round."""
    if isinstance(result.model, AdaptiveMeans):
        return plot_process(result)
    is_rate = "fdr" in (row.metric for row in result.rows)
    size = _WIDER if is_rate else _WIDE
    figure, (winner, *shares, progress) = new_figure(_title(result, "The worst found"), 1, 2 + is_rate, size)
    _winner(winner, result)
    if is_rate:
        _false_shares(shares[0], result)
    for index, history in enumerate(result.histories):
        progress.plot(history, label=f"start {index + 1}", markersize=3, **series(index))
    if result.upper_bound is not None:
        progress.axhline(result.upper_bound, color="0.4", linewidth=1, label="upper bound")
    progress.set(
        xlabel="round (the last is the final ranking)", ylabel=plain(metric_words(result.rows[0].metric))
    )
    progress.xaxis.get_major_locator().set_params(integer=True)
    progress.legend(fontsize=8)
    return figure


@draw.register
def plot_audit(result: Audit) -> Figure:
    """The model of the verdict, and its false discovery proportions."""
    verdict = f"{'Violates' if result.violated else 'No violation found of'} the claim {result.claim:g}"
    figure, (winner, shares) = new_figure(_title(result, verdict), 1, 2, _WIDE)
    _winner(winner, result)
    _false_shares(shares, result)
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
    """The worst case of each iterate or, under promises, that of the first promise."""
    if result.promises:
        return plot_search(next(iter(result.promises.values())))
    figure, (axes,) = new_figure(_title(result, "Tuned worst case"))
    axes.plot(result.history, markersize=2, **series(0))
    axes.set(xlabel="iteration", ylabel=plain(f"worst {result.rows[0].metric}"))
    return figure
