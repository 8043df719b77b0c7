"""`evalbus.Client` and its parts, one for each group of routes."""
