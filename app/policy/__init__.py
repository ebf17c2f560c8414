"""The stored placement policy."""
