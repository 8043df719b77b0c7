"""What users write: the eval file, and the bodies of the HTTP API."""
