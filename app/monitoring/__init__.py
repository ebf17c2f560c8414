"""Alerts, webhooks, history, statistics and diagnosis."""
