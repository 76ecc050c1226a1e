"""What the ledger can say, and what follows from each event alone."""
