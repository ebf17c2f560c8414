"""A simulated panel and a made-up fleet, for the demo and the tests."""
