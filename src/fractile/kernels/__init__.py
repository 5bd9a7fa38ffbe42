"""Faster implementations, each beside a plain reference one. `docs/measurements/speed.md` has their gains."""
