"""The machine and the process: GPUs, cores, RAM, signals, files and JAX's compilation cache."""
