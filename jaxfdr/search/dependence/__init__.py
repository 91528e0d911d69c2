"""The search over groups of tests: their sizes, means, order and dependence."""
