"""What users define, and which step of a run comes next."""
