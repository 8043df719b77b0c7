"""A real Kubernetes node on this machine, with no Docker engine and no image registry."""
