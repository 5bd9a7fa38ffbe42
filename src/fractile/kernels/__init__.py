"""Faster implementations, each beside a plain reference one. `docs/speed.md` has what they gain."""
