"""From settings to parts. Nothing below this package reads a setting, or knows a part by its name."""
