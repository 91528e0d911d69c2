"""Solves for the value of one field at which a metric meets a target."""
