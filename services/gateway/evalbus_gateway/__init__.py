"""The HTTP API, sign-in and the web console. Keeps no state."""
