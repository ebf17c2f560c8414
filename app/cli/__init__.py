"""The `roost` command."""

import gc

# Here, so that worker processes have it too. With Python's own thresholds they would collect all
# the time. Young objects are collected a few thousand at a time, which nobody notices. A full
# collection goes through every live hold, so it is rare.
gc.set_threshold(5_000, 10, 100)
