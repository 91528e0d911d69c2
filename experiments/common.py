"""What the experiment scripts share."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib import pyplot

import jaxfdr as jf
from jaxfdr.plots import plot_lines

SIZES = ("smoke", "quick", "full")
UNIVERSAL = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)


def point(label, metric, figure, scale=1.0, **variables):
    """A tidy row from one of jaxfdr's rows, or from a number that has no error to speak of."""
    numbers = (figure.estimate, figure.low, figure.high) if isinstance(figure, jf.Row) else (figure,) * 3
    scaled = {name: value / scale for name, value in zip(("estimate", "low", "high"), numbers, strict=True)}
    return {"label": label, "metric": metric, **variables, **scaled}


@dataclass
class Gallery:
    """The size to run at, and where the figures and their numbers go."""

    size: str
    folder: Path

    def pick(self, smoke, quick, full):
        return (smoke, quick, full)[SIZES.index(self.size)]

    def save(self, name, figure, frame):
        self.folder.mkdir(parents=True, exist_ok=True)
        for kind in ("png", "pdf"):
            figure.savefig(self.folder / f"{name}.{kind}")
        pyplot.close(figure)
        frame.to_csv(self.folder / f"{name}.csv", index=False)

    def lines(self, name, points, x, title, **options):
        frame = pd.DataFrame(points)
        self.save(name, plot_lines(frame, x, by="label", title=title, **options), frame)
