"""The console's pages, by subject. Each module declares its own in `pages`."""
