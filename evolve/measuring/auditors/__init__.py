"""The ways to run an audit: the built-in child, an outside command, or a Python function."""
