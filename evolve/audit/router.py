"""Embedding tool retrieval as an Inspect model provider."""
