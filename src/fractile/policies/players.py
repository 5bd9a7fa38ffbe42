"""Whatever can play a vector environment: a policy, a rule, a table's policy, or chance."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from fractile.errors import FractileError, printable
from fractile.maths.risk import Risk
from fractile.policies.inputs import checked_stacks
from fractile.policies.record import Episodes, PolicyRecord
from fractile.policies.rules import Rule, action_numbers, users_observations
from fractile.seeds import derived_seed
from fractile.spaces.task import Task
from fractile.timestep import Action, Inputs, VectorStep, where_rows


class Player(Protocol):
    """Its first step must be a reset of every environment."""

    inputs: Inputs  # What it read at the last `act`.

    def act(self, step: VectorStep) -> Action: ...

    def played(self, action: Action) -> None:
        """Says which actions were played, where they were not its own."""


@dataclass(frozen=True)
class Guest:
    """A rule, or a policy that learned from a table, in an environment that gives it the user's own observations."""

    given: Rule | PolicyRecord
    task: Task
    space: spaces.Space[Any]

    def player(self, num_envs: int, risk: Risk | None = None) -> Player:
        if isinstance(self.given, Rule):
            return _RulePlayer(self.given, self.task, self.space)
        return _TablePlayer(self, self.given, self.given.player(num_envs, risk))


class RandomPlayer:
    def __init__(self, task: Task, seed: int) -> None:
        self._actions, self._generator = task.actions, np.random.default_rng(seed)

    def act(self, step: VectorStep) -> Action:
        self.inputs = _shown(step)
        return self._actions.random(self._generator.random((len(step.obs[0]), self._actions.random_size)), step.mask)

    def played(self, action: Action) -> None:
        pass


class Exploring:
    """Another player, a share of whose actions are changed at random. Set `steps` to go on from a checkpoint."""

    def __init__(self, player: Player, task: Task, epsilon: float, seed: int) -> None:
        self._player, self._actions, self._epsilon, self._seed = player, task.actions, epsilon, seed
        self.steps = 0

    def act(self, step: VectorStep) -> Action:
        action, self.inputs, self.steps = self._player.act(step), self._player.inputs, self.steps + 1
        generator = np.random.default_rng(derived_seed(self._seed, "guide", self.steps))
        if (changed := generator.random(len(action)) < self._epsilon).any():
            self.played(action := where_rows(changed, self._actions.perturbed(action, step.mask, generator), action))
        return action

    def played(self, action: Action) -> None:
        self._player.played(action)


class _RulePlayer:
    def __init__(self, rule: Rule, task: Task, space: spaces.Space[Any]) -> None:
        self._rule, self._task, self._space = rule, task, space

    def act(self, step: VectorStep) -> Action:
        """The rule is never asked about an episode's last observation."""
        self.inputs, actions, asked = _shown(step), self._task.actions, _acts(step)
        action = actions.random(np.zeros((len(asked), actions.random_size)), step.mask).astype(actions.number_type)
        if asked.any():
            action[asked] = self._rule.numbers(self._task, self._space, tuple(own[asked] for own in step.obs), None)
        if step.mask is not None and (illegal := _illegal(self._task, action, step.mask) & asked).any():
            chosen = printable(repr(actions.action(action[illegal][0])), 80)
            raise FractileError(f"The rule chose {chosen}, which the action mask forbids. Make it obey the mask.")
        return action

    def played(self, action: Action) -> None:
        pass


class _TablePlayer:
    """Each observation is read as a row, and each of the table's actions as the environment's of that name or value."""

    def __init__(self, guest: Guest, policy: PolicyRecord, episodes: Episodes) -> None:
        self._task, self._space, self._own, self._episodes = guest.task, guest.space, policy.task, episodes
        if not isinstance(guest.space, spaces.Dict):
            columns = ", ".join(str(leaf.path[0]) for leaf in policy.task.observations.named)
            raise FractileError(
                "This policy learned from a table, so it needs a Dict observation with the keys "
                f"{printable(columns, 200)}. Give the environment those, or judge the policy with `fractile estimate`."
            )
        self._listed = None if policy.task.is_factored else self._translated(np.arange(policy.task.actions.count))

    def act(self, step: VectorStep) -> Action:
        """An episode's last observation may have a category that the table lacks, so a live one stands in for it."""
        if (acts := _acts(step)).any():
            at = np.where(acts, np.arange(len(acts)), acts.argmax())
            self._latest = tuple(leaf[at] for leaf in step.obs), None if step.mask is None else step.mask[at]
        shown, legal = self._latest
        rows = [
            {key: np.asarray(own).item() if np.size(own) == 1 else own for key, own in obs.items()}
            for obs in users_observations(self._task, self._space, shown)
        ]
        obs, mask = tuple(stack[:, 0] for stack in checked_stacks(self._own, rows, 1)[0]), None
        if legal is not None and self._listed is not None:
            every = np.tile(self._listed, (len(rows), *[1] * (self._listed.ndim - 1)))
            mask = ~_illegal(self._task, every, legal.repeat(len(self._listed), axis=0)).reshape(len(rows), -1)
            if not mask.any(axis=1).all():
                raise FractileError("The action mask allows none of the actions that this policy's table had.")
        own = self._episodes.act(VectorStep.showing(obs, mask, step.restarted, step.reward))
        self.inputs = self._episodes.inputs
        return self._translated(own) if self._listed is None else self._listed[own]

    def played(self, action: Action) -> None:
        """It remembers its own actions, since the table may lack the others."""

    def _translated(self, numbers: Action) -> Action:
        return action_numbers(self._task, [self._own.actions.action(own) for own in numbers], "The policy's action")


def _acts(step: VectorStep) -> np.ndarray:
    return np.asarray(step.restarted | (step.stepped & ~step.ended))


def _shown(step: VectorStep) -> Inputs:
    return Inputs(tuple(leaf[:, None] for leaf in step.obs), step.mask)


def _illegal(task: Task, action: Action, mask: np.ndarray) -> np.ndarray:
    return (task.actions.validated(action, mask, len(action)) == task.actions.unknown).reshape(len(action), -1).any(1)
