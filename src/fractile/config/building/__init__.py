"""From settings to parts. This is the one door: nothing below it reads a setting, or knows a part by its name."""
