"""What can be asked of a reservation. Each command decides in memory, without I/O."""
