"""Reads what format 1 stored as format 2.

With continuous actions, format 1 had one more critic, which learned the plain return. It becomes the forecaster.
For a table it had arrays for each column, which become those of the whole row.
"""

import re

import numpy as np

from fractile.policies.forecaster import PREFIX
from fractile.policies.policy_file import Arrays
from fractile.spaces.task import Task

_STARTS = "stock.starts.rows.0."
_OF_A_COLUMN = re.compile(rf"(?P<before>obs\.|scales\.obs\.|{_STARTS})\d+(?P<after>(\.\w+)?)")
_FORECAST_CRITIC = {"control.forecast.": f"{PREFIX}critic.trunk.", "head.": f"{PREFIX}critic.head."}
# In a target network or an optimiser's state. The other critics' heads stay.
_OF_THE_FORECAST_CRITIC = re.compile(
    r"(target|optimizers)\.(?!(.+\.)?(control\.critics|torso)\.)(.+\.)?(head|control\.forecast)\."
)


def migrated_arrays(file: str, arrays: Arrays, task: Task) -> Arrays:
    if file == "episodes":
        return _with_named_stock(arrays, len(task.observations.named))
    arrays = _with_forecaster(file, arrays)
    return _with_whole_rows(arrays, len(task.observations.named)) if task.is_of_a_table else arrays


def _with_named_stock(arrays: Arrays, leaves: int) -> Arrays:
    """After the observation's stacks came a core's last input, which is not needed, and a stock of two numbers."""
    further = {name: arrays[name] for name in (f"stacks.{leaves}", f"stacks.{leaves + 1}") if name in arrays}
    kept = {name: array for name, array in arrays.items() if name not in further}
    for stock in (array for array in further.values() if array.shape[2] == 2):
        kept |= {"stock.surplus": stock[:, 0, 0], "stock.steps": stock[:, 0, 1]}
    return kept


def _with_whole_rows(arrays: Arrays, columns: int) -> Arrays:
    """Only numbers had scales. The others get those of a constant, which nothing reads."""
    joined: Arrays = {}
    for name in arrays:
        if (found := _OF_A_COLUMN.fullmatch(name)) and "{before}0{after}".format(**found.groupdict()) not in joined:
            before, after = found["before"], found["after"]
            blank = np.zeros_like(arrays[name])
            parts = [arrays.get(f"{before}{place}{after}", blank) for place in range(columns)]
            parts = [part.reshape(part.shape[:-1]) if before != _STARTS and part.ndim else part for part in parts]
            joined[f"{before}0{after}"] = np.stack(parts, axis=-1).astype(np.float32)
    return {name: array for name, array in arrays.items() if not _OF_A_COLUMN.fullmatch(name)} | joined


def _with_forecaster(file: str, arrays: Arrays) -> Arrays:
    if not any("control.critics." in name for name in arrays):
        return arrays
    if file.startswith("learner-"):
        return {name: array for name, array in arrays.items() if not _OF_THE_FORECAST_CRITIC.match(name)}
    return {_renamed(name): array for name, array in arrays.items()}


def _renamed(name: str) -> str:
    return next((new + name.removeprefix(old) for old, new in _FORECAST_CRITIC.items() if name.startswith(old)), name)
