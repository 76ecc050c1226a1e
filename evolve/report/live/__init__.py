"""Progress while a run is under way."""
