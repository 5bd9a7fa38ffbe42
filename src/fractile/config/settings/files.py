"""Settings as TOML files."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fractile.config.settings.fields import TypedFloat, separator_advice
from fractile.config.settings.flat import cleaned
from fractile.errors import FractileError

MAX_FILE_BYTES = 1_000_000
RENAMED_SINCE_FORMAT_1 = {"forecast_share": "one_step_share", "passive_forecast_share": "passive_one_step_share"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise FractileError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, the limit for a settings file.")
        text = content.decode("utf-8-sig")
        return tomllib.loads(text, parse_float=TypedFloat)
    except OSError as error:
        raise FractileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FractileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        values = re.findall(r"=[ \t]*([^=#\n]*?)[ \t]*(?:#.*)?\r?$", text, re.MULTILINE)
        usual = 'Write one setting a line, such as agent = "iqn" or double = true.'
        advice = next(
            filter(None, (separator_advice(value) for value in values if not re.fullmatch(r"[+-]?\d+\.\d+", value))),
            usual,
        )
        raise FractileError(f"{path} is not valid TOML: {error}. {advice}") from None
    except RecursionError:
        raise FractileError(f"{path} is nested too deeply to be a settings file.") from None


def read_settings(path: Path) -> dict[str, Any]:
    values = {RENAMED_SINCE_FORMAT_1.get(name, name): value for name, value in read_toml(path).items()}
    try:
        for name, value in values.items():
            if isinstance(value, dict) and name.lower().replace("-", "_") != "env_kwargs":
                raise FractileError(f"The file must be flat, with one setting a line. Remove the heading [{name}].")
        return cleaned(values)
    except FractileError as error:
        raise FractileError(f"{path}: {error}") from None


def settings_text(values: Mapping[str, Any]) -> str:
    return tomli_w.dumps(values)


def settings_lines(values: Mapping[str, Any]) -> str:
    """TOML with one line for each setting, so that such texts can be joined."""
    return "".join(f"{name} = {_inline(value)}\n" for name, value in values.items())


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()
