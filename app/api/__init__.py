"""The HTTP interface. Routes translate; they hold no rules."""
