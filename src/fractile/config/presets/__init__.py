"""From a few names to all of a run's settings."""
