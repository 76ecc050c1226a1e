"""Runs any experiment within its budget, and records all that happens."""
