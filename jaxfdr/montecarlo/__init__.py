"""Evaluating procedures by simulation."""
