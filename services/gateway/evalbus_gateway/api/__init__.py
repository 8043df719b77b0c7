"""The operations of the HTTP API, one module for each section of the route table."""
