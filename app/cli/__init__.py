"""The `roost` command."""

import gc

# Here, so that worker processes have it too. Python's 700 has them collecting all the time.
gc.set_threshold(50_000)
