"""The counts path, which draws how many tests of each group pass a cutoff, and never the tests."""
