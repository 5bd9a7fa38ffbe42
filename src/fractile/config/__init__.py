"""Settings, presets and recipes, and the one place where they become parts."""
