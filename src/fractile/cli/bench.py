"""`fractile bench`."""

import argparse
import json

from fractile.bench.workloads import WORKLOADS, workload_settings
from fractile.config.settings.fields import Rule, checked_number, typed_word
from fractile.config.settings.flat import cleaned
from fractile.errors import FractileError

NAME = "bench"
HELP = "Measure the speed of training on fixed workloads. Keep the machine quiet meanwhile."
_COLUMNS = {
    "steps_per_second": ("steps/s", ",.0f"),
    "matmul_share": ("of matmul rate", ".0%"),
    "seconds_to_first_step": ("first step, s", ".1f"),
    "peak_memory_mb": ("peak memory, MB", ",.0f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"By default all: {', '.join(WORKLOADS)}.")
    parser.add_argument("--seconds", default=10, metavar="X", help="How long to time each. By default 10.")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="Settings to change, to time them."
    )
    parser.add_argument("--json", action="store_true", help="Print one object a line.")


def run(arguments: argparse.Namespace) -> None:
    if wrong := [word for word in arguments.set if "=" not in word]:
        raise FractileError(f"--set takes NAME=VALUE pairs, such as prioritized=true, not {wrong[0]!r}.")
    changes = cleaned({name: typed_word(value) for name, _, value in (word.partition("=") for word in arguments.set)})
    workloads = {name: workload_settings(name) | changes for name in arguments.workloads or WORKLOADS}
    seconds = checked_number("seconds", arguments.seconds, float, Rule("", 0, 86_400, positive=True))

    from fractile.bench.measure import measured_in_new_process

    if not arguments.json:
        print(f"{'workload':<14}" + "".join(f"{title:>17}" for title, _ in _COLUMNS.values()))
    for name, settings in workloads.items():
        result = {"workload": name} | measured_in_new_process(settings, seconds)
        cells = "".join(f"{result[key]:>17{style}}" for key, (_, style) in _COLUMNS.items())
        print(json.dumps(result) if arguments.json else f"{name:<14}{cells}", flush=True)
