"""What every process has: settings, logs, traces and background work."""
