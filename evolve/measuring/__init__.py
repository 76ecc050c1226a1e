"""Runs a variant on seeds, and admits only scores that can be trusted."""
