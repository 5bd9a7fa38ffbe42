"""Plays a policy, and keeps what it predicted and saw."""
