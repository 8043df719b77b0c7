"""Typed documents and blobs, over the ports."""
