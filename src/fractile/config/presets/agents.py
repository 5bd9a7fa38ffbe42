"""The named agents. Each is only the settings that make it that agent; a recipe gives the rest."""

from typing import Any, NamedTuple

from fractile.config.settings import aliases
from fractile.errors import FractileError, suggestion


class Preset(NamedTuple):
    description: str
    settings: dict[str, Any]


_IQN = {"head": "implicit"}
_M_IQN = _IQN | {"munchausen": True}
_KSME = {"representation": "ksme"}
_BTR = {"dueling": True, "noisy": True, "prioritized": True, "n_step": 3, "torso": "impala", "spectral_norm": True}
_TQC = {"head": "table", "critics": 2}

FOR_FACTORED_ACTIONS = "tqc"
PRESETS = {
    "dqn": Preset("The mean return alone (Mnih et al. 2015)", {"head": "scalar"}),
    "c51": Preset("Probabilities on a grid of returns (Bellemare et al. 2017)", {"head": "categorical"}),
    "qrdqn": Preset("Quantiles at fixed levels (Dabney et al. 2018)", {"head": "table"}),
    "iqn": Preset("Quantiles at any level (Dabney et al. 2018)", _IQN),
    "fqf": Preset("Quantiles at levels that it learns (Yang et al. 2019)", {"head": "proposed"}),
    "m-iqn": Preset("IQN with Munchausen's target (Vieillard et al. 2020)", _M_IQN),
    "ksme-iqn": Preset("IQN with a kernel loss on its features (Castro et al. 2023)", _IQN | _KSME),
    "ksme-m-iqn": Preset("IQN with both of those (Castro et al. 2023)", _M_IQN | _KSME),
    "ids": Preset(
        "Information-directed exploration (Nikolov et al. 2019)", {"head": "table", "exploration": "information"}
    ),
    "btr": Preset("Beyond The Rainbow (Clark et al. 2025)", _M_IQN | _BTR | {"impala_pool": 6}),
    "tqc": Preset("Truncated quantile critics, for continuous actions (Kuznetsov et al. 2020)", _TQC),
    "tandem": Preset(
        "Double DQN with a passive twin (Ostrovski et al. 2021)",
        {"head": "scalar", "double": True, "passive_agent": "dqn"},
    ),
}
FOR_DISCRETE_ACTIONS = [name for name, preset in PRESETS.items() if "critics" not in preset.settings]


def preset_settings(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise FractileError(f"Unknown agent {name!r}. {aliases.AGENTS.get(name.lower()) or suggestion(name, PRESETS)}")
    return PRESETS[name].settings


def check_file_suits(agent: str, from_file: dict[str, Any]) -> None:
    """A run's config.toml spells its agent out, so it would train that one under another's name."""
    wanted, former = preset_settings(agent), from_file.get("agent", agent)
    defining = wanted | (preset_settings(former) if former in PRESETS else {})
    against = [name for name in defining if name in from_file and from_file[name] != wanted.get(name)]
    if former != agent and against:
        raise FractileError(
            f"The config file is for {former}, and its {', '.join(against)} would override the agent {agent}. "
            "Delete those lines, or its agent line to keep them."
        )
