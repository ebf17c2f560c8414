"""Which node, and why. Pure: values in, decisions out."""
