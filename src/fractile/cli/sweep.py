"""`fractile sweep`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import FractileError, users_path

if TYPE_CHECKING:
    from fractile.sweeps.status import Status

NAME = "sweep"
HELP = "Train a grid of runs, here or on Ray. The same command skips the finished ones and resumes the others."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="Settings. Each list is an axis of the grid.")
    parser.add_argument("--out", metavar="DIR", help="Holds a run folder for each cell. By default, runs/FILE.")
    parser.add_argument("--ray", metavar="ADDRESS", help="A Ray cluster: HOST:PORT, auto, or local to start one here.")
    parser.add_argument("--processes", metavar="N", help="At most this many at once. By default, one for each core.")
    parser.add_argument("--cpus", metavar="N", help="Cores for each process. By default, 1.")
    parser.add_argument("--gpus", metavar="X", help="GPUs for each process on Ray, such as 1 or 0.25. By default, 0.")
    parser.add_argument(
        "--vectorize", metavar="N", help="On MinAtar, up to N seeds of a cell run as one program. By default, 1."
    )
    parser.add_argument("--keep-going", action="store_true", help="Train the other cells when some hold a mistake.")


def run(arguments: argparse.Namespace) -> int:
    from fractile.sweeps.grid import MAX_CELLS, read_grid
    from fractile.sweeps.sweep import Options, sweep

    count = (int, Rule("", 1, MAX_CELLS))
    kinds = {"processes": count, "cpus": count, "vectorize": count, "gpus": (float, Rule("", 0, 1))}
    given = {name: value for name in kinds if (value := getattr(arguments, name)) is not None}
    numbers = {name: checked_number(f"--{name}", value, *kinds[name]) for name, value in given.items()}
    if arguments.ray == "":
        raise FractileError("--ray needs an address: HOST:PORT, auto or local.")
    file = users_path(arguments.file, "The sweep file")
    out = users_path(arguments.out, "--out") if arguments.out else Path("runs", file.stem)
    statuses = sweep(read_grid(file), out, Options(arguments.ray, keep_going=arguments.keep_going, **numbers))
    _print_table(statuses)
    if failed := sum(bool(status.error) for status in statuses):
        print(f"\n{failed:,} of {len(statuses):,} cells failed. The same command tries them again, in {out}")
        return 1
    print(f"\nThe runs are in {out}")
    return 0


def _print_table(statuses: "list[Status]") -> None:
    width = max(len(status.name) for status in statuses)
    aimed = any(status.objective is not None for status in statuses)
    print(f"{'cell':<{width}}  {'state':<8}  {'steps':>13}  {'eval/return':>11}" + "  eval/objective" * aimed)
    for status in statuses:
        score, objective = ("-" if value is None else f"{value:.6g}" for value in (status.score, status.objective))
        score = f"{score:>11}" + f"  {objective:>14}" * aimed
        result = status.error.splitlines()[0] if status.error else f"{status.step:>13,}  {score}"
        print(f"{status.name:<{width}}  {status.state:<8}  {result}")
