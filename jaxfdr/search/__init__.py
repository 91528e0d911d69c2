"""Searches for the means and priors under which a procedure does worst."""
