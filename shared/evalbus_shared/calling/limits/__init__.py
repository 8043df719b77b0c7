"""An endpoint's limits, and how processes, workspaces and runs share them."""
