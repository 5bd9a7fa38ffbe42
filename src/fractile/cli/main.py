"""The `fractile` command. Nothing here imports JAX until a command runs, so help and mistakes answer at once."""

import errno
import io
import os
import select
import sys
import warnings
from collections.abc import Sequence

from fractile.cli import agents, bench, collect, estimate, evaluate, export, importing, report, sweep, train, watch
from fractile.cli.parser import Parser
from fractile.errors import FractileError, FractileWarning, LimitsNotMet
from fractile.system.gpus import share_gpus
from fractile.system.signals import repeating_lost_interrupts

# Each has `NAME`, `HELP`, `add_arguments(parser)` and `run(arguments)`, which may return an exit status.
COMMANDS = (train, evaluate, report, watch, export, importing, estimate, collect, sweep, bench, agents)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, redirected output has a code page that lacks most names.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = Parser(prog="fractile", description="Agents that learn the whole distribution of the return.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        subparser = subparsers.add_parser(command.NAME, help=command.HELP, description=command.HELP)
        command.add_arguments(subparser)
        subparser.set_defaults(command=command, parser=subparser)
    try:
        arguments = parser.parse_command(sys.argv[1:] if argv is None else argv, [command.NAME for command in COMMANDS])
        share_gpus()
        with warnings.catch_warnings(), repeating_lost_interrupts():
            _show_warnings_plainly()
            status = arguments.command.run(arguments) or 0
        sys.stdout.flush()
        return status
    except FractileError as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 1 if isinstance(error, LimitsNotMet) else 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not _reader_has_left(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would flush once more as it exits.
        return 141


def _reader_has_left(error: OSError) -> bool:
    """As `head` does. A broken pipe of the environment's own keeps its traceback."""
    if sys.platform == "win32":
        return error.errno in (errno.EPIPE, errno.EINVAL) and error.filename is None
    if error.errno != errno.EPIPE:
        return False
    poller = select.poll()
    poller.register(1, 0)
    return bool(poller.poll(0))


def _show_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: object) -> None:
        if issubclass(category, FractileWarning):
            print(f"warning: {message}", file=sys.stderr)
        else:
            show_others(message, category, *where)  # type: ignore[arg-type]

    warnings.showwarning = show  # type: ignore[assignment]
