"""Reads datasets, prepares samples and applies rule metrics."""
