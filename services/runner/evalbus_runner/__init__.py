"""Gets answers from models, or from offline files."""
