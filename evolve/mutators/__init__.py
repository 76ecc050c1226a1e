"""Sources of proposals: `queue`, `examples`, `python` and `llm`."""
