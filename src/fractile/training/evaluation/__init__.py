"""A policy's score over whole episodes."""
