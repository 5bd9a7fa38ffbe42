"""The store of experience and its samplers."""
