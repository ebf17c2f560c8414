"""Three of the panel's routes, answered in its own protocol for unmodified billing modules."""
