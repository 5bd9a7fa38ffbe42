"""What actions are called: by the user, by their environment, or in a table of well-known environments."""

import enum
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from fractile.config.settings.run import RunSettings
from fractile.envs.atari import atari_game
from fractile.errors import FractileError, import_extra
from fractile.spaces.actions import ActionSpace
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.task import Task

_MINATAR = "no-op, left, up, right, down, fire"
_NAMES = {
    "Acrobot": "torque -1, no torque, torque +1",
    "Blackjack": "stick, hit",
    "CartPole": "left, right",
    "CliffWalking": "up, right, down, left",
    "FrozenLake": "left, down, right, up",
    "FrozenLake8x8": "left, down, right, up",
    "LunarLander": "no-op, left engine, main engine, right engine",
    "MountainCar": "left, coast, right",
    "Taxi": "south, north, east, west, pick up, drop off",
    "MinAtar/Asterix-v1": "no-op, left, up, right, down",
    "MinAtar/Breakout-v1": "no-op, left, right",
    "MinAtar/Freeway-v1": "no-op, up, down",
    "MinAtar/SpaceInvaders-v1": "no-op, left, right, fire",
}


def with_offered_names(task: Task, env: Any) -> Task:
    """With the names of the actions, where the environment has them in one of the usual places."""
    if not isinstance(task.actions, DiscreteActions):
        return task
    while not (names := _offered(env, task.actions)) and isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.ActionWrapper):  # The names under it are of other actions.
            break
        env = env.env
    return replace(task, actions=replace(task.actions, names=names))


def _offered(env: Any, actions: DiscreteActions) -> tuple[str, ...]:
    places = [getattr(env, name, None) for name in ("action_names", "get_action_meanings", "actions")]
    for offer in (*places, getattr(getattr(env, "action_type", None), "actions", None)):
        if isinstance(offer, enum.EnumType):
            offer = {member.value: member.name for member in offer}  # type: ignore[var-annotated]
        elif callable(offer) and offer is not places[2]:
            offer = offer()
        if isinstance(offer, Mapping):
            offer = [offer.get(actions.starts[0] + number) for number in range(actions.count)]
        if (
            isinstance(offer, list | tuple)
            and len(offer) == actions.count
            and all(isinstance(name, str) for name in offer)
        ):
            return tuple(offer)
    return ()


def action_names(run: RunSettings, actions: ActionSpace) -> list[str]:
    """Each action as the environment takes it, with its name where that is known. Factored ones have no list."""
    if not isinstance(actions, DiscreteActions):
        return []
    env, numbers = run.env, [str(action.tolist()) for action in actions.table]
    if actions.values:
        return list(run.action_names or actions.names)
    if run.action_names or actions.names or run.wrappers:
        meanings = list(run.action_names or actions.names)
    elif env.startswith("ALE/"):
        meanings = _atari_meanings(env, actions.count)
    else:
        known = _NAMES.get(env, _MINATAR) if env.startswith("MinAtar/") else _NAMES.get(env.rpartition("-v")[0], "")
        meanings = known.split(", ") if known else []
    if len(meanings) != len(numbers):
        return numbers
    return [f"{meaning} ({number})" for number, meaning in zip(numbers, meanings)]


def _atari_meanings(env: str, count: int) -> list[str]:
    try:
        game, ale = atari_game(env), import_extra("ale_py", "atari", env)
    except FractileError:  # A policy can be drawn without its game.
        return []
    console = ale.ALEInterface()
    console.loadROM(ale.roms.get_rom_path(game))
    full = console.getLegalActionSet()
    return [action.name.lower() for action in (full if count == len(full) else console.getMinimalActionSet())]
