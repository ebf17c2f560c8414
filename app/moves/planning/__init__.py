"""Finding the fewest moves that meet a goal, without I/O. `planner.py` is the way in."""
