"""A figure over many runs, and what got worse from one run to the next."""
