"""The statistics that choose and prove changes, as functions of data with no I/O."""
