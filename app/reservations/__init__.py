"""Holds, the fleet view, and the hand-over from hold to server."""
