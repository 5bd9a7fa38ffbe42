"""The `fractile` command. Nothing here imports JAX until a command runs, so help and mistakes answer at once."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from fractile.cli import agents, bench, collect, evaluate, export, report, sweep, train, watch
from fractile.cli.parser import Parser
from fractile.errors import FractileError, FractileWarning
from fractile.runs.signals import repeating_lost_interrupts

# Each has `NAME`, `HELP`, `add_arguments(parser)` and `run(arguments)`, which may return an exit status.
COMMANDS = (train, evaluate, report, watch, export, collect, sweep, bench, agents)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="fractile", description="Agents that learn the whole distribution of the return.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        subparser = subparsers.add_parser(command.NAME, help=command.HELP, description=command.HELP)
        command.add_arguments(subparser)
        subparser.set_defaults(command=command, parser=subparser)
    try:
        arguments = parser.parse_command(sys.argv[1:] if argv is None else argv, [command.NAME for command in COMMANDS])
        _keep_compiled_code()
        with warnings.catch_warnings(), repeating_lost_interrupts():
            _show_warnings_plainly()
            return arguments.command.run(arguments) or 0
    except FractileError as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _keep_compiled_code() -> None:
    """Turns on JAX's compilation cache, unless the user has set it. JAX reads these when it is imported."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fractile"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _show_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: object) -> None:
        if issubclass(category, FractileWarning):
            print(f"warning: {message}", file=sys.stderr)
        else:
            show_others(message, category, *where)  # type: ignore[arg-type]

    warnings.showwarning = show  # type: ignore[assignment]
