"""From a few names and settings to a whole agent."""
