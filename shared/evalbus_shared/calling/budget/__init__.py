"""What a run and a workspace have spent, and what their caps still allow."""
