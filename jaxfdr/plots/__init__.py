"""Figures that read in grey and for the colour-blind: every series differs in dash or marker too."""
