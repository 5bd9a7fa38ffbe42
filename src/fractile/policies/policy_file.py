"""A policy as one safetensors file. It holds arrays and JSON, so opening it runs no code."""

import json
import tomllib
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fractile.config.settings.files import settings_text
from fractile.config.settings.flat import Settings, cleaned
from fractile.errors import FractileError
from fractile.policies.forecaster import PREFIX, forecaster_arrays
from fractile.policies.limit_check import LimitCheck
from fractile.policies.record import PolicyRecord
from fractile.spaces.task import Task
from fractile.system.outputs import replacing

FORMAT = 2  # The version of policy files and of run folders.
_KEY, _WRAPPERS = "fractile", "wrappers."

Arrays = dict[str, np.ndarray]


class PolicyFile(NamedTuple):
    settings: Settings
    task: Task
    learner: str
    step: int
    parts: dict[str, str]
    params: Arrays
    forecaster: Arrays
    statistics: Arrays
    check: LimitCheck | None


def write_policy(policy: PolicyRecord, path: Path) -> None:
    """It replaces an earlier policy, and no other file."""
    if path.exists() and not is_policy_file(path):
        raise FractileError(f"{path} exists and is not a saved policy. Choose another name, such as policy.fractile.")
    statistics = {_WRAPPERS + name: array for name, array in policy.statistics.items()}
    named = policy.params | forecaster_arrays(policy.forecaster) | statistics
    arrays = {name: np.asarray(array, order="C") for name, array in named.items()}
    facts: dict[str, Any] = {"format": FORMAT, "settings": settings_text(policy.settings.flat())}
    facts |= {"task": policy.task.to_json(), "learner": policy.learner, "step": policy.step, "parts": policy.parts}
    facts |= {"check": asdict(policy.check)} if policy.check else {}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, {_KEY: json.dumps(facts | {"crc32": _checksum(facts, arrays)})}))


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise FractileError(f"{path} has format {version}, and this fractile reads up to {FORMAT}. Upgrade it.")


def is_policy_file(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _KEY in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def read_policy(path: Path) -> PolicyFile:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts, arrays = json.loads(file.metadata()[_KEY]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        check_format(path, facts["format"])
        if facts.pop("crc32") != _checksum(facts, arrays):
            raise ValueError("its checksum is not the one recorded")
        settings, task = Settings.from_flat(cleaned(tomllib.loads(facts["settings"]))), Task.from_json(facts["task"])
        check = LimitCheck.from_json(facts["check"]) if "check" in facts else None
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise FractileError(
            f"{path} is not a saved policy, or is damaged ({error}). Give a run's folder, or what policy.save wrote."
        ) from None
    forecaster = {name: arrays.pop(name) for name in list(arrays) if name.startswith(PREFIX)}
    statistics = {name.removeprefix(_WRAPPERS): arrays.pop(name) for name in list(arrays) if name.startswith(_WRAPPERS)}
    origin = facts["learner"], facts["step"], facts["parts"]
    return PolicyFile(settings, task, *origin, arrays, forecaster, statistics, check)


def _checksum(facts: dict[str, Any], arrays: Arrays) -> int:
    checksum = zlib.crc32(json.dumps(facts).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return checksum
