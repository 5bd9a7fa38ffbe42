"""Curves over seeds, and calibration."""
