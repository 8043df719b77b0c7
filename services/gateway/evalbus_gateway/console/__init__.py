"""The web console: pages over the same operations, and so the same permissions, as the API."""

ROOT = "/console"
