"""Alerts, metrics, history, statistics and diagnosis."""
