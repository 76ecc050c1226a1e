"""Tables of cases as people keep them: reading them, and splitting them."""
