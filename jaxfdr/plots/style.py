"""What all figures share."""

import io
import textwrap
from typing import TYPE_CHECKING, Any

from jaxfdr.core.errors import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # Matplotlib takes a third of a second to load

# Okabe and Ito's palette, darkest first.
_COLOURS = ("#0072B2", "#D55E00", "#000000", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<P>X"
_MOST_LABEL_LINES = 3
TITLE_CHARACTERS_PER_INCH = 11


def series(index: int) -> dict[str, Any]:
    """The look of a figure's index-th series."""
    looks = {"color": _COLOURS, "linestyle": _DASHES, "marker": _MARKERS}
    return {key: options[index % len(options)] for key, options in looks.items()}


def line(index: int) -> dict[str, Any]:
    """`series` without markers, for a smooth curve."""
    return series(index) | {"marker": None}


def plain(text: str, width: int = 70) -> str:
    """A label that is wrapped, and never read as mathematics."""
    lines = (textwrap.fill(shorten(each, _MOST_LABEL_LINES * width), width) for each in text.splitlines())
    return "\n".join(lines).replace("$", r"\$")


def new_figure(
    title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.2), **options: Any
) -> tuple[Figure, list[Any]]:
    """A titled figure and its axes, in a flat list."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(
        rows, columns, figsize=size, dpi=150, layout="constrained", squeeze=False, **options
    )
    figure.suptitle(plain(title, int(TITLE_CHARACTERS_PER_INCH * size[0])), fontsize=10)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(color="0.92")
        each.set_axisbelow(True)
        each.tick_params(which="both", labelsize=8)
    return figure, list(axes.flat)


def legend_below(figure: Figure, handles: Any, labels: list[str], columns: int) -> None:
    # The labels go in afterwards, as Matplotlib before 3.10 drops one that starts with an underscore.
    blanks = [" "] * len(labels)
    legend = figure.legend(
        handles, blanks, loc="outside lower center", ncols=columns, fontsize=8, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def export(figure: Figure) -> dict[str, bytes]:
    """The figure's PNG and PDF files. This closes it."""
    from matplotlib import pyplot

    # Each save would otherwise lay the figure out again, and draw it twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    files = {}
    for kind in ("png", "pdf"):
        content = io.BytesIO()
        figure.savefig(content, format=kind)
        files[kind] = content.getvalue()
    pyplot.close(figure)
    return files
