"""Roost, OpenStack Placement and the floor, side by side."""
