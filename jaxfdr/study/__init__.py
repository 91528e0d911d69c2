"""Studies: a grid of settings in one file, run restartably into one folder."""
