"""What a run starts from: the weights of a policy, or a rule that it imitates at first."""

import contextlib
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from fractile.config.part_names import name_of
from fractile.config.presets.layers import Layers
from fractile.config.settings.flat import Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.config.settings.run import RunSettings
from fractile.envs.source import Source
from fractile.errors import FractileError, users_path
from fractile.networks.architecture import Params
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.players import Guest
from fractile.policies.policy import Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.policies.rules import Rule, named_rule
from fractile.spaces.task import Task
from fractile.training.storage.checkpoint import first_difference, stored_policy
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.load import load

_NAMED_RULE = re.compile(r"(\w+\.)*\w+:\w+")
_OBJECT = re.compile(r"<(a policy|the rule) .*>")


def start_text(given: Any) -> str:
    """What a run records of an object that was given as `init_from`."""
    if isinstance(given, Policy):
        arrays = sorted(jax.device_get(record_of(given).params).items())
        return f"<a policy with the checksum {zlib.crc32(b''.join(own.tobytes() for _, own in arrays)):08x}>"
    Rule(given)
    return f"<the rule {name_of(given)}>"


@dataclass(frozen=True)
class Weights:
    name: str
    task: Task
    learners: dict[str, LearnerSettings]
    params: dict[str, Params]  # By learner.
    fingerprints: Fingerprints | None
    policy: PolicyRecord | None  # None where it needs a user's parts.

    def layout(self) -> Layers:
        return Layers.of(self.learners["active"].layout, "as init_from's network")

    def check_fits(self, task: Task) -> None:
        task.check_fits(self.task, "this environment", self.name)

    def over(self, fresh: dict[str, Params], settings: Settings) -> dict[str, Params]:
        """Its weights and scales, for each learner that it has too."""
        params = dict(fresh)
        for name in fresh.keys() & self.params.keys():
            params[name] = arrays = _of_logs(fresh[name], True) | _of_logs(self.params[name], False)
            theirs, ours = self.learners[name].reading, settings.learners[name].reading
            other_reading = [f"its {key} is {value}" for key, value in theirs.items() if ours.get(key) != value]
            if difference := first_difference(arrays, fresh[name]) or ", ".join(other_reading):
                raise FractileError(
                    f"The network of {self.name} is not this run's: {difference}. Give the agent that it was trained "
                    "with, and no other network settings. To imitate it instead, give its policy's act as a rule."
                )
        return params


@dataclass(frozen=True)
class Start:
    """A table's policy counts as a rule in an environment, since its network reads rows."""

    weights: Weights | None = None
    rule: Rule | PolicyRecord | None = None
    fingerprints: Fingerprints | None = None  # Of the logs that it learned from.

    @classmethod
    def of(cls, given: Any, task: Task) -> "Start":
        """`given` is the setting's text, or the user's own object."""
        if given is None or (isinstance(given, str) and not given):
            return cls()
        if isinstance(given, str) and _NAMED_RULE.fullmatch(given) and not Path(given).exists():
            given = named_rule(given)
        if not isinstance(given, str | Policy):
            return cls(rule=Rule(given))
        weights = _stored(given) if isinstance(given, str) else _of_policy(record_of(given), "init_from")
        if weights.task.is_of_a_table and not task.is_of_a_table and weights.policy:
            return cls(rule=weights.policy, fingerprints=weights.fingerprints)
        weights.check_fits(task)
        if weights.task.is_of_a_table != task.is_of_a_table:
            raise FractileError(f"{weights.name} learned from a table alone, with parts of your own. Give its policy.")
        return cls(weights, fingerprints=weights.fingerprints)

    @property
    def kind(self) -> str:
        return "rule" if self.rule else "policy" if self.weights else "none"

    def guide(self, source: Source, run: RunSettings) -> Guest | PolicyRecord | None:
        """Who plays before the agent has learned."""
        if self.rule:
            return Guest(self.rule, source.task(run), source.spaces(run)[0])
        return self.weights.policy if self.weights else None


def _stored(text: str) -> Weights:
    if _OBJECT.fullmatch(text):
        raise FractileError(f"init_from was an object in Python, {text[1:-1]}. Give it again.")
    if users_path(text, "init_from").is_file():
        return _of_policy(record_of(load(text)), f"init_from ({text})")
    folder, policy = RunFolder.existing(text), None
    with contextlib.suppress(FractileError):
        policy = record_of(load(text))
    learners = folder.settings().learners
    stored = {name: stored_policy(folder, name) for name in learners}
    params = {name: own.params for name, own in stored.items()}
    return Weights(f"init_from ({folder.path})", folder.task(), learners, params, stored["active"].fingerprints, policy)


def _of_policy(policy: PolicyRecord, name: str) -> Weights:
    learners, params = {"active": policy.learner_settings}, {"active": jax.device_get(policy.params)}
    return Weights(name, policy.task, learners, params, policy.fingerprints, policy)


def _of_logs(params: Params, wanted: bool) -> Params:
    """The arrays that model the run's dataset, or with `wanted` false all the others."""
    return {name: array for name, array in params.items() if name.startswith(("behaviour.", "offset.")) == wanted}
