"""A run's figures and samples, as several services read them."""
