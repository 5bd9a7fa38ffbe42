"""A grid of runs. Only the workers import JAX, so the process that leads them holds no device."""
