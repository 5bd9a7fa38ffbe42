"""argparse, with mistakes reported as all others are: one message, with the nearest right name."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from fractile.config.settings.aliases import setting_advice
from fractile.errors import FractileError, suggestion


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a setting is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise FractileError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_command(self, words: Sequence[str], commands: Sequence[str]) -> argparse.Namespace:
        if words and not words[0].startswith("-") and words[0] not in commands:
            raise FractileError(f"Unknown command {words[0]!r}. {suggestion(words[0], commands)}")
        arguments, unknown = self.parse_known_args(_tidied(words) or ["--help"])
        parser = getattr(arguments, "parser", self)
        if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
            advice = setting_advice(flags[0]) or suggestion(flags[0], parser._option_string_actions)
            raise FractileError(f"Unknown flag {flags[0]}. {advice or f'See `{parser.prog} --help`.'}")
        if unknown:
            parser.error(
                f"did not expect {' '.join(unknown)!r}. A switch takes no value, as in --double or --no-double"
            )
        if parser is self:
            self.error("name a command")
        return arguments


def _tidied(words: Sequence[str]) -> list[str]:
    """Lets --n_step stand for --n-step, and joins a value such as -1e3 to its flag, lest it be taken for one."""
    tidy: list[str] = []
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            word = flag.replace("_", "-") + equals + value
        elif re.match(r"-\.?\d", word) and tidy and tidy[-1].startswith("--") and "=" not in tidy[-1]:
            word = f"{tidy.pop()}={word}"
        tidy.append(word)
    return tidy
