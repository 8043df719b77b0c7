"""What people read of results: tables that are built once, and drawn in each form."""
