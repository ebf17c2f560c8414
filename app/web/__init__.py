"""What every HTTP route is served through: limits, tracing, errors and shutdown."""
