"""Calls to model endpoints."""
