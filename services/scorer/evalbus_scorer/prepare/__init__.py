"""The prepare step: from the rows of a task to checked samples, in chunks."""
