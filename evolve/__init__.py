"""Improve an LLM agent's policy by search, and learn the truth about the result."""

from evolve.version import __version__

__all__ = ["__version__"]
