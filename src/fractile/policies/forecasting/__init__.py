"""Fits a forecaster to a frozen policy's own play."""
