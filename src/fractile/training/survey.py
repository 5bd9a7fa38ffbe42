"""A little trial play before training, which shows what kind of task it is.

Its seed is fixed, so that all seeds of an experiment take one recipe.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fractile.agents.faults import check_step
from fractile.config.presets.open_ended import SLOW_STEP_SECONDS
from fractile.config.settings.run import RunSettings
from fractile.envs.source import Source
from fractile.envs.vector_env import VectorEnv
from fractile.policies.players import Exploring, Guest, Player, RandomPlayer
from fractile.policies.record import PolicyRecord
from fractile.seeds import derived_seed
from fractile.system import deadline

Guide = Guest | PolicyRecord | None

_SEED = 0
_MOST_STEPS, _LARGEST_SHARE = 20_000, 0.2  # The share is of the run's steps.
_ENOUGH_STEPS, _ENOUGH_EPISODES, _ENOUGH_EVENTS = 4_000, 20, 20
_SLOW_SURVEY_SECONDS = 3
_LEAST_TIMED_STEPS = 7  # Of each environment. The first few may compile or load something.
_DENSE_STEPS, _SPARSE_STEPS = 4, 1_000  # From one event to the next.
_LEAST_REPEATS, _NOISY_SHARE = 10, 0.02
_SHORT_SPANS, _LONG_SPAN, _LEAST_LONG_SPANS = (1, 4, 16, 32), 256, 30
_REVERTING_RATIO = 0.6
_SHORT_EPISODE_STEPS = 16


class Transition(NamedTuple):
    env_index: int
    situation: int  # A hash of the observation and the action.
    reward: float
    terminated: bool
    ended: bool
    seconds: float


@dataclass(frozen=True)
class Survey:
    steps: int = 0
    step_seconds: float = 0.0
    continuing: bool = False  # Rewards come all the time, and no episode terminates.
    sparse_rewards: bool = False
    noisy_rewards: bool = False
    reverting_rewards: bool = False
    long_episodes: bool = False

    def facts(self) -> dict[str, float]:
        """What a recipe reads."""
        return {name: value for name, value in vars(self).items() if name != "steps"}

    def __str__(self) -> str:
        found = {
            "no episode terminates": self.continuing,
            "rewards are sparse": self.sparse_rewards,
            "rewards are noisy": self.noisy_rewards,
            "most rewards are later taken back": self.reverting_rewards,
        }
        said = " and ".join(filter(found.get, found))
        return said and f"In {self.steps:,} steps of trial play, {said}."


def surveyed(source: Source, run: RunSettings, is_timed: bool, guide: Guide = None) -> Survey:
    """The clock cuts it short only if it `is_timed`, and the environment is slow."""
    played: list[Transition] = []
    episodes, seconds = 0, 0.0
    with contextlib.closing(source.evaluation_env(source.survey_envs, run)) as envs:
        for transition in exploring_play(envs, guide, run.rule_epsilon):
            played.append(transition)
            episodes, seconds = episodes + transition.ended, seconds + transition.seconds
            is_late = is_timed and seconds > _SLOW_SURVEY_SECONDS and len(played) >= _LEAST_TIMED_STEPS * envs.num_envs
            if len(played) >= min(_MOST_STEPS, _LARGEST_SHARE * run.steps) or (
                is_late and _step_seconds(played[-100:]) >= SLOW_STEP_SECONDS
            ):
                break
            if len(played) % _ENOUGH_STEPS == 0 and episodes >= _ENOUGH_EPISODES and _events(played) >= _ENOUGH_EVENTS:
                break
    events = _events(played)
    return Survey(
        len(played),
        _step_seconds(played),
        continuing=_DENSE_STEPS * events > len(played) and not any(own.terminated for own in played),
        sparse_rewards=len(played) >= _SPARSE_STEPS * max(1, events),
        noisy_rewards=_is_noisy(played),
        reverting_rewards=_variance_ratio(_effects(played)) < _REVERTING_RATIO,
        long_episodes=len(played) > _SHORT_EPISODE_STEPS * episodes,
    )


def exploring_play(envs: VectorEnv, guide: Guide, epsilon: float) -> Iterator[Transition]:
    """At random, unless the run starts from a rule or a policy."""
    player: Player = RandomPlayer(envs.task, _SEED)
    if guide is not None:
        player = Exploring(guide.player(envs.num_envs), envs.task, epsilon, _SEED)
    if isinstance(guide, PolicyRecord) and guide.statistics:
        envs.adopt(guide.statistics, frozen=True)
    step, steps = envs.reset(lambda env_index, episode: derived_seed(_SEED, env_index, episode // 2)), 0
    while True:
        check_step(envs.task, step, step.restarted | ~step.ended, f"{steps} of the trial play before training")
        action = player.act(step)
        seen, began = (*step.obs, action), deadline.now()
        try:
            step = envs.step(action)
        except Exception as error:
            error.add_note(f"This happened at step {steps + 1} of the trial play before training.")
            raise
        seconds = (deadline.now() - began) / envs.num_envs
        for index in np.flatnonzero(step.stepped).tolist():
            situation, steps = hash(tuple(array[index].tobytes() for array in seen)), steps + 1
            flags = bool(step.terminal[index]), bool(step.ended[index])
            yield Transition(index, situation, float(np.nan_to_num(step.reward[index])), *flags, seconds)


def _step_seconds(played: list[Transition]) -> float:
    """The median, since the first steps may compile."""
    return float(np.median([own.seconds for own in played]))


def _events(played: list[Transition]) -> int:
    """The steps that tell anything: those with an unusual reward, and terminations that end a run of rewards."""
    rewards = np.array([own.reward for own in played])
    values, counts = np.unique(rewards, return_counts=True)
    usual = values[counts.argmax()]
    return int(np.sum((rewards != usual) | (np.array([own.terminated for own in played]) & (usual != 0))))


def _is_noisy(played: list[Transition]) -> bool:
    """Whether one action at one observation often pays differently. Only observations that recur can show it."""
    rewards = defaultdict(list)
    for own in played:
        rewards[own.situation].append(own.reward)
    differences = np.concatenate([np.diff(own) for own in rewards.values()])
    return int(np.count_nonzero(differences)) >= max(_LEAST_REPEATS, _NOISY_SHARE * len(differences))


def _effects(played: list[Transition]) -> list[Float[np.ndarray, " step"]]:
    """The differences in reward between two episodes from one seed, in which seasons and luck cancel."""
    episodes: dict[int, list[list[float]]] = defaultdict(lambda: [[]])
    for own in played:
        episodes[own.env_index][-1].append(own.reward)
        episodes[own.env_index] += [[]] if own.ended else []
    pairs = (pair for own in episodes.values() for pair in zip(own[::2], own[1::2]))
    return [np.subtract(first[: len(second)], second[: len(first)]) for first, second in pairs]


def _variance_ratio(effects: list[Float[np.ndarray, " step"]]) -> float:
    """The variance of long sums, per step, over the highest for short ones (Lo and MacKinlay 1988). 1 if unknown.

    Well below 1, what an action gains now is mostly lost later, so a discount that favours the near future misleads.
    """
    stream = np.concatenate([[], *(own for own in effects if len(own) >= _LONG_SPAN)])
    if np.count_nonzero(stream) < _LEAST_LONG_SPANS * _LONG_SPAN:
        return 1
    totals = np.cumsum(stream)
    long, *short = (np.mean((totals[span:] - totals[:-span]) ** 2) / span for span in (_LONG_SPAN, *_SHORT_SPANS))
    return float(long / max(short))
