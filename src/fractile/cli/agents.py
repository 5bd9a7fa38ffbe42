"""`fractile agents`."""

import argparse

from fractile.config.presets.agents import PRESETS

NAME = "agents"
HELP = "List the agents, with the settings that define each."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> None:
    for name, (description, settings) in PRESETS.items():
        print(f"{name:<12}{description}")
        print(" " * 12 + ", ".join(f"{key} = {str(value).lower()}" for key, value in settings.items()))
