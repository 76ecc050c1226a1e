"""The search: propose, screen, confirm, keep or reject, record."""
