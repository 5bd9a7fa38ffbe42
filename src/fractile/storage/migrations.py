"""Reads what format 1 stored as format 2.

With continuous actions, format 1 had one more critic, which learned the plain return. It becomes the forecaster.
"""

import re

import numpy as np

from fractile.policies.forecaster import PREFIX

_FORECAST_CRITIC = {"control.forecast.": f"{PREFIX}critic.trunk.", "head.": f"{PREFIX}critic.head."}
# In a target network or an optimiser's state. The other critics' heads stay.
_OF_THE_FORECAST_CRITIC = re.compile(
    r"(target|optimizers)\.(?!(.+\.)?(control\.critics|torso)\.)(.+\.)?(head|control\.forecast)\."
)


def migrated_arrays(file: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not any("control.critics." in name for name in arrays):
        return arrays
    if file.startswith("learner-"):
        return {name: array for name, array in arrays.items() if not _OF_THE_FORECAST_CRITIC.match(name)}
    return {_renamed(name): array for name, array in arrays.items()}


def _renamed(name: str) -> str:
    return next((new + name.removeprefix(old) for old, new in _FORECAST_CRITIC.items() if name.startswith(old)), name)
