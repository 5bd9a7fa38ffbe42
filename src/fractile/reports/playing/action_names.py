"""What the actions of well-known environments do."""

from fractile.envs.atari import atari_game
from fractile.errors import FractileError, import_extra
from fractile.spaces.actions import ActionSpec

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


def action_names(env: str, actions: ActionSpec) -> list[str]:
    """Each action as the environment takes it, with its meaning where that is known."""
    numbers = [str(action.tolist()) for action in actions.table]
    if env.startswith("ALE/"):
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
