"""Checks what users register, by planning it, and saves it in the catalogue."""
