"""The ledger: writing it, reading it, checking it and committing it."""
