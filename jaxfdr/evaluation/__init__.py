"""`simulate`, `curves` and `exact`: each checks its input, asks the planner, and runs an engine."""
