"""Chooses which rollouts to run and which candidate to test. No I/O.

No verdict depends on it, so a mistake here costs budget, never validity.
"""
