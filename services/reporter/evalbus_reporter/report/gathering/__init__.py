"""From the outputs of a run's steps to numbers, one chunk at a time."""
