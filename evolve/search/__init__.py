"""Where to look next. No I/O, and no proof: a mistake here costs budget, never validity."""
