"""The training loops, and the folder that they write."""
