"""Events: recording them, reading them as a feed, and delivering them."""
