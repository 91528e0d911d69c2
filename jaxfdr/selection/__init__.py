"""Streaming feature selection on the user's own regression."""
