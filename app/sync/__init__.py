"""Reading the panel into the mirror, by whichever process holds the lease."""
