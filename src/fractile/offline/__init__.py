"""Offline RL: datasets, tables and off-policy estimates."""
