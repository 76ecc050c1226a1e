"""Detects outages, backs off, and keeps their failures out of the results.

Start at `breaker.py`.
"""
