"""What a KEEP and a verdict rest on: the tests, as functions of data, and their recomputing."""
