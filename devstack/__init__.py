"""Real NATS, MongoDB and MinIO on this machine, without Docker. It is not part of the wheel."""
