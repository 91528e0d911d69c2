"""Figures that read in grey and for the colour-blind: every series differs in dash or marker too.

Importing this gives each result its `plot`. Matplotlib loads with the first figure.
"""

from jaxfdr.plots import feasible, solution, worst
from jaxfdr.plots.lines import plot_lines

__all__ = ["feasible", "plot_lines", "solution", "worst"]
