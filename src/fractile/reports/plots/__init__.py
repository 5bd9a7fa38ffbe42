"""Draws with Matplotlib."""
