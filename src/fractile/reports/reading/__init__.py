"""Reads runs' logs, and published scores."""
