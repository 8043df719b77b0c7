"""Turns what a user wrote into a frozen plan, or says what is wrong with it."""
