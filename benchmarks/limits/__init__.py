"""The dearest legal request of each kind, on 1,000 nodes and under a memory cap."""
