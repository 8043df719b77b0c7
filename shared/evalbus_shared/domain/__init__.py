"""What users write, and what the services say to each other and store. None of it does I/O."""
