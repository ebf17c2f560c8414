"""The mirror of the panel."""
