"""The tasks that the default recipe is judged on. Each is a function, so that no id can choose its settings.

`SUITE` served in tuning the recipe, with seeds from 100 on. `SET_ASIDE` and its marks were fixed before that.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np

from benchmarks.tasks import lost_sales


class Task(NamedTuple):
    """A score is normalised so that random play has 0 and the `aim` has 1."""

    make: Callable
    random: float
    mark: float
    aim: float
    episodes: int = 50
    exact: Callable | None = None  # Scores a rule that takes a batch, in place of playing episodes.


def registered(env_id, package="gymnasium", **arguments):
    importlib.import_module(package)
    return gymnasium.make(env_id, **arguments)


def minigrid(env_id):
    return importlib.import_module("minigrid.wrappers").ImgObsWrapper(registered(env_id, "minigrid"))


def minatar(game):
    """A pure JAX environment, with the six actions and sticky actions at 0.1."""
    return importlib.import_module("fractile.envs.minatar").MinAtar(f"MinAtar/{game}-v0")


def lost_sales_gap(rule):
    """Minus the percentage by which the daily cost is above the optimum."""
    return 100 * (1 - lost_sales.daily_cost(rule) / lost_sales.daily_cost())


def sepsis_survival(rule):
    dynamics = sepsis().unwrapped.dynamics
    states = np.arange(len(dynamics["d_0"]))
    moves, paid = (dynamics[name][states, np.asarray(rule(states))] for name in ("tx_mat", "r_mat"))
    moves = moves * (states < 713)[:, None]  # The last three states are ends.
    return float(dynamics["d_0"] @ np.linalg.solve(np.eye(len(states)) - moves, np.sum(moves * paid, axis=1)))


sepsis = partial(registered, "Sepsis/ICU-Sepsis-v2", "icu_sepsis")
flappy_bird = partial(registered, "FlappyBird-v0", "flappy_bird_gymnasium", use_lidar=False, max_episode_steps=2_000)

SUITE = {
    "Lost sales": Task(lost_sales.LostSales, -100, -0.7, -0.2, exact=lost_sales_gap),
    "DoorKey": Task(partial(minigrid, "MiniGrid-DoorKey-6x6-v0"), 0.01, 0.9, 0.97, 200),
    "Flappy Bird": Task(flappy_bird, -7.4, 50, 200),
    "ICU-Sepsis": Task(sepsis, 0.78, 0.82, 0.85, exact=sepsis_survival),
    "LunarLander": Task(partial(registered, "LunarLander-v3"), -180, 250, 280, 100),
    "LunarLander, continuous": Task(partial(registered, "LunarLanderContinuous-v3"), -210, 250, 280, 100),
    "Swimmer": Task(partial(registered, "Swimmer-v5"), 0, 200, 340, 10),
    "Walker2d": Task(partial(registered, "Walker2d-v5"), 1, 2_000, 4_000, 20),
    "HalfCheetah": Task(partial(registered, "HalfCheetah-v5"), -280, 7_000, 9_800, 10),
    "Reacher": Task(partial(registered, "Reacher-v5"), -43, -5, -3.8, 200),
    "Breakout": Task(partial(minatar, "Breakout"), 0.5, 30, 60, 100),
    "Space Invaders": Task(partial(minatar, "SpaceInvaders"), 3, 100, 180, 100),
}
SET_ASIDE = {
    "BipedalWalker": Task(partial(registered, "BipedalWalker-v3"), -100, 200, 300, 30),
    "Pusher": Task(partial(registered, "Pusher-v5"), -150, -35, -22, 100),
    "Unlock": Task(partial(minigrid, "MiniGrid-Unlock-v0"), 0.02, 0.8, 0.94, 200),
    "Highway": Task(partial(registered, "highway-fast-v0", "highway_env"), 8, 20, 27, 50),
}
