"""The machine and the process: GPUs, cores, RAM, signals, files and the compilation cache."""
