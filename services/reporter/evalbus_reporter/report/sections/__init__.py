"""The parts of a report, each worked out from a task's tally."""
