"""Applying procedures to the user's own p-values and z-scores."""
