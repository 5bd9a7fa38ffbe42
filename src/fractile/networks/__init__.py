"""Observations to atoms: encoders, torsos and heads."""
