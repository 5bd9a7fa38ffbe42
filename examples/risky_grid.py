"""A short way over thin ice and a long way round: the mean takes one, and CVaR the other.

Needs Matplotlib: pip install ".[report]"

python examples/risky_grid.py [picture.png]
"""

import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import fractile

MAP = (
    "......",
    ".####.",
    "S~~~~G",
)
CHANCE, FALL = 0.05, 10  # Every step costs 1. A step onto the ice (~) may cost a fall as well.
MAX_STEPS, EPISODES = 40, 2_000
RISKS = ("mean", "cvar:0.1")
SETTINGS = {
    "steps": 32_000,
    "envs": 16,
    "steps_per_update": 16,
    "warmup_steps": 4_000,
    "replay_capacity": 40_000,
    "epsilon_end": 0.5,
    "epsilon_decay_steps": 16_000,
    "hidden": [32],
    "quantiles": 32,
    "kappa": 0,  # Anything larger understates the spread of the returns.
    "gamma": 0.99,
    "n_step": 1,  # Longer windows would add the falls of exploration to the ones that the policy risks.
    "batch_size": 32,
    "learning_rate": 0.02,
    "learning_rate_decay": 0.02,
    "learning_rate_decay_steps": 28_000,
    "target_period_steps": 320,
    "eval_episodes": 0,
}

CELLS = np.array(list("".join(MAP)))
HEIGHT, WIDTH = len(MAP), len(MAP[0])
START = int(np.argmax(CELLS == "S"))


def moved(cell, down, right):
    """Where a move leads. An edge or a wall leaves you where you are."""
    row, column = cell // WIDTH + down, cell % WIDTH + right
    is_open = 0 <= row < HEIGHT and 0 <= column < WIDTH and MAP[row][column] != "#"
    return row * WIDTH + column if is_open else cell


NEXT = np.array([[moved(cell, *move) for move in ((-1, 0), (0, 1), (1, 0), (0, -1))] for cell in range(CELLS.size)])
LEGAL = np.arange(CELLS.size)[:, None] != NEXT


class ThinIce:
    """A pure JAX environment. The observation is the cell's number, and a mask rules out walking into a wall."""

    observation_space, action_space = Discrete(CELLS.size), Discrete(4)

    def reset(self, key):
        return (jnp.int32(START), jnp.int32(0)), fractile.TimeStep(START, mask=jnp.asarray(LEGAL[START]))

    def step(self, state, action, key):
        cell, age = jnp.asarray(NEXT)[state[0], action], state[1] + 1
        fell = jnp.asarray(CELLS == "~")[cell] & (jax.random.uniform(key) < CHANCE)
        arrived, mask = jnp.asarray(CELLS == "G")[cell], jnp.asarray(LEGAL)[cell]
        return (cell, age), fractile.TimeStep(cell, -1.0 - FALL * fell, arrived, age == MAX_STEPS, mask)


class Outcome(NamedTuple):
    risk: str
    path: list[tuple[int, int]]  # Rows and columns.
    mean: float
    worst_tenth: float


def outcome(risk, settings):
    policy = fractile.train(ThinIce(), "qrdqn", **settings | {"risk": risk}).policy
    cells = [START]
    while CELLS[cell := cells[-1]] != "G" and len(cells) <= MAX_STEPS:
        cells.append(int(NEXT[cell, policy.act(cell, mask=LEGAL[cell])]))
    returns = np.sort(fractile.evaluate(policy, ThinIce(), EPISODES).returns)
    return Outcome(risk, [divmod(cell, WIDTH) for cell in cells], returns.mean(), returns[: EPISODES // 10].mean())


def draw(outcomes, picture):
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, result, colour in zip(figure.subplots(1, len(outcomes)), outcomes, ("#d55e00", "#0072b2")):
        for cell, kind in enumerate(CELLS):
            row, column = divmod(cell, WIDTH)
            fill = {"#": "#555555", "~": "#cfe9f7"}.get(kind, "white")
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=fill, edgecolor="#aaaaaa"))
            axes.text(column, row + 0.36, {"S": "start", "G": "goal", "~": "ice"}.get(kind, ""), ha="center")
        rows, columns = zip(*result.path)
        axes.plot(columns, rows, "o-", color=colour, linewidth=3)
        axes.set_title(f"risk = {result.risk}\nmean return {result.mean:.1f}, worst tenth {result.worst_tenth:.1f}")
        axes.set(xlim=(-0.52, WIDTH - 0.48), ylim=(HEIGHT - 0.48, -0.52), aspect="equal")
        axes.set_axis_off()
    figure.supxlabel(f"Each step costs 1. A step onto the ice costs {FALL} more, {CHANCE:.0%} of the time.", size=10)
    figure.savefig(picture, dpi=110, bbox_inches="tight")


def main(picture="risky-grid.png", **settings):
    outcomes = [outcome(risk, SETTINGS | settings) for risk in RISKS]
    for result in outcomes:
        steps = len(result.path) - 1
        print(f"{result.risk}: {steps} steps, mean return {result.mean:.2f}, worst tenth {result.worst_tenth:.2f}")
    draw(outcomes, picture)
    return outcomes


if __name__ == "__main__":
    main(*sys.argv[1:2])
