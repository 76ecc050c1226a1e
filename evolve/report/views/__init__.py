"""A `Report` for each thing that can be asked about. Start reading at `search.py`."""
