"""The experiment behind `evolve trim`."""
