"""A run from submission to its report. `state`, `lanes` and `lifecycle` do no I/O."""
