"""Figures that read in grey and for the colour-blind: every series differs in dash or marker too."""

from jaxfdr.plots.lines import plot_lines

__all__ = ["plot_lines"]
