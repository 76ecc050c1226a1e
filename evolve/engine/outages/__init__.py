"""An outage decides nothing and costs little. Start reading at `breaker.py`."""
