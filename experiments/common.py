"""What the experiment scripts share."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxfdr as jf
from jaxfdr.plots import plot_lines

SIZES = ("smoke", "quick", "full")
UNIVERSAL = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)

#: A row of the table behind a figure.
Point = dict[str, Any]


def point(label: str, metric: str, figure: jf.Row | float, scale: float = 1.0, **variables: float) -> Point:
    """A tidy row from one of jaxfdr's rows, or from a number that has no error to speak of."""
    numbers = (figure.estimate, figure.low, figure.high) if isinstance(figure, jf.Row) else (figure,) * 3
    scaled = {name: value / scale for name, value in zip(("estimate", "low", "high"), numbers, strict=True)}
    return {"label": label, "metric": metric, **variables, **scaled}


def joined(results: Iterable[list[Point]]) -> list[Point]:
    return [each for points in results for each in points]


@dataclass
class Gallery:
    """The size to run at, and where the figures and their numbers go."""

    size: str
    folder: Path

    def pick(self, smoke: Any, quick: Any, full: Any) -> Any:
        return (smoke, quick, full)[SIZES.index(self.size)]

    def save(self, name: str, figure: Figure, frame: pd.DataFrame) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for kind in ("png", "pdf"):
            figure.savefig(self.folder / f"{name}.{kind}")
        pyplot.close(figure)
        frame.to_csv(self.folder / f"{name}.csv", index=False)

    def lines(self, name: str, points: list[Point], x: str, title: str, **options: Any) -> None:
        frame = pd.DataFrame(points)
        self.save(name, plot_lines(frame, x, by="label", title=title, **options), frame)
