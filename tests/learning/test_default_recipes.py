"""What users get with no setting but `steps`: true quantiles, learning from pixels, and deep exploration."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fractile
from benchmarks.learning.calibration import STEPS, UNITS
from benchmarks.tasks.lotteries import CONTINUOUS, GAMES, Lotteries, calibration
from fractile.networks.architecture import Role

DOCS = Path(__file__).parents[2] / "docs"
QUIET = {"progress": False, "eval_episodes": 0}
pytestmark = pytest.mark.usefixtures("optimized_loops")


@pytest.mark.filterwarnings("ignore:.*beyond the outermost")
@pytest.mark.long
@pytest.mark.parametrize("agent", ["qrdqn", "iqn", "fqf", "c51"])
def test_every_head_learns_known_distributions(agent):
    """The manual's run, and its bounds. With kappa = 1, errors are over 10%."""
    env, page = Lotteries(UNITS[0]), (DOCS / "measurements" / "forecasts.md").read_text("utf-8")
    most, low, high = map(int, re.search(r"row is within (\d+)%, and from (\d+) to (\d+)%", page).groups())
    figures = calibration(fractile.train(env, agent, steps=STEPS, forecast_steps=0, **QUIET).policy, env)
    assert all(100 * figures[game]["error"] <= most for game in GAMES), figures
    assert all(low <= 100 * figures[game]["held"] <= high for game in CONTINUOUS), figures


@pytest.mark.long
def test_the_demo_solves_cartpole(tmp_path):
    """By the Makefile's own commands, compiled as for a user."""
    commands = re.findall(r"\$\(BIN\)/(fractile .*)", (DOCS.parent / "Makefile").read_text("utf-8"))
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    printed = [
        subprocess.check_output([sys.executable, "-m", *line.split()], cwd=tmp_path, env=env, text=True)
        for line in commands
    ]
    assert float(re.match(r"Mean return (\S+)", printed[-1])[1]) >= 475


class Catch:
    """A ball falls down a 6 x 6 picture, and pays 1 if the paddle is under it. Standing still catches one in six."""

    observation_space, action_space = Box(0, 255, (6, 6, 1), np.uint8), Discrete(3, start=-1)

    def reset(self, key):
        state = (jnp.int32(0), *jax.random.randint(key, (2,), 0, 6))
        return state, fractile.TimeStep(self.picture(*state))

    def step(self, state, action, key):
        row, column, paddle = state = state[0] + 1, state[1], jnp.clip(state[2] + action, 0, 5)
        return state, fractile.TimeStep(self.picture(*state), (row == 5) & (paddle == column), row == 5)

    def picture(self, row, column, paddle):
        return jnp.zeros((6, 6, 1), jnp.uint8).at[row, column].set(255).at[5, paddle].set(255)


@pytest.mark.long
def test_a_short_run_learns_from_pixels():
    run = fractile.train(Catch(), steps=20_000, **QUIET)
    assert any(name.startswith("torso.images.") for name in run.policy._record.params)
    assert fractile.evaluate(run.policy, Catch(), 100).mean > 0.9


@pytest.mark.long
def test_a_run_of_fixed_length_learns_a_game_that_starts_slowly():
    """Random play scores 0.5, and too many updates on a small replay about 2."""
    run = fractile.train("MinAtar/Asterix-v0", steps=700_000, forecast_steps=0, **QUIET)
    assert fractile.evaluate(run.policy, episodes=30).mean > 10


class Sea:
    """Only 14 moves to the right in a row reach the treasure, and each costs a little. Chance needs 16,000 episodes."""

    SIZE = 14
    RIGHT = np.random.default_rng(0).integers(2, size=(SIZE, SIZE))
    observation_space, action_space = Box(0, 1, (SIZE * SIZE,)), Discrete(2)

    def reset(self, key):
        return (jnp.int32(0), jnp.int32(0)), fractile.TimeStep(self.seen(0, 0))

    def step(self, state, action, key):
        (row, column), last = state, self.SIZE - 1
        right = action == jnp.asarray(self.RIGHT)[row, column]
        reward = right * ((column == last) - 0.01 / self.SIZE)
        state = jnp.minimum(row + 1, last), jnp.clip(column + 2 * right - 1, 0, last)
        return state, fractile.TimeStep(self.seen(*state), reward, row == last)

    def seen(self, row, column):
        return jax.nn.one_hot(row * self.SIZE + column, self.SIZE**2)


@pytest.mark.long
def test_information_directed_exploration_finds_a_treasure_that_chance_would_miss():
    run = fractile.train(Sea(), "ids", steps=32_000, **QUIET)
    assert fractile.evaluate(run.policy, Sea(), 1).mean == pytest.approx(0.99)
    prior = {name: array for name, array in run.policy._record.params.items() if name.startswith("prior.")}
    assert prior and all(
        run.policy._record.functions.actor.architecture.roles[name] is Role.UNTRAINED for name in prior
    )
