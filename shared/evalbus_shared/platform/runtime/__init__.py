"""What a service runs on: requests over the bus, the worker loop and its metrics."""
