"""What runs in the audit's child process: the oracle, Petri and Inspect audits, and evidence."""
