"""What services say to each other, and what they store for each other."""
