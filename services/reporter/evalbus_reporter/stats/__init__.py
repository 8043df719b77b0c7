"""Statistics as plain functions over arrays, with one row for each independent sample."""
