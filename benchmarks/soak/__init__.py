"""Two replicas under buyers and faults, and a ledger that checks Roost's promises."""
