"""The evalbus SDK."""
