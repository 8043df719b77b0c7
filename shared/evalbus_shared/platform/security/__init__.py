"""What guards secrets, addresses and users' code."""
