"""What a run has spent, and what its budget still allows."""
