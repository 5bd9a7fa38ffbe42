"""Minari datasets: reading, writing and splitting them."""
