"""Gymnasium's spaces as plain data that a run can store."""
