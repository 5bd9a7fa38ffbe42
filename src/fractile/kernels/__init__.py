"""Forms that are tuned for a processor, each beside its plain twin. `docs/speed.md` has what they gain."""
