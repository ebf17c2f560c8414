"""Measurements that anyone can rerun. docs/speed.md and docs/guarantees.md have the results."""
