"""Background work: reading the panel and sweeping up."""
