"""The rules for creates and resizes that the gateway forwards to the panel."""
