"""`evolve noise`: how much an evaluation's scores vary, from logs that exist already."""
