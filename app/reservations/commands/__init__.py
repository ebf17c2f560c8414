"""What can be asked of a reservation. Each command decides against a ledger, without I/O."""
