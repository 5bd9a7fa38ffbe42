"""The run folder, its checkpoints and logs, and files that users ask for."""
