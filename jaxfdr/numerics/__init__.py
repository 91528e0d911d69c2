"""Random numbers, tails, devices and compiler settings."""
