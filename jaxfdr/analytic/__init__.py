"""Evaluating procedures exactly, up to a numerical error that is reported."""
