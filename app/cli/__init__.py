"""The `roost` command."""

import gc

# Set before the imports: at Python's 700, collecting takes a quarter of a command's time.
gc.set_threshold(50_000)
