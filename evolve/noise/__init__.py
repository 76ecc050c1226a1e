"""`evolve noise`: how much an audit's scores vary, from logs that exist already."""
