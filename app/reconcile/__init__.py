"""Applying what the panel shows: to the mirror, and to the holds that it affects."""
