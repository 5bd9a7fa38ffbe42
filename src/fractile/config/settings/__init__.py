"""Every setting, its checks and its files. Imports no JAX, so that the command line answers at once."""
