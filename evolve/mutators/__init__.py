"""Sources of proposals: `demos`, `llm`, `queue`, `examples` and `python`."""
