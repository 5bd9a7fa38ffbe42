"""Deep exploration, on bsuite's DeepSea. It needs `pip install -r benchmarks/tasks/originals.txt`.

    python -m benchmarks.learning.deep_sea

It skips the runs that it has results for. Start it once for each core, under `taskset`.
"""

import itertools

import gymnasium
import numpy as np
from bsuite.environments.deep_sea import DeepSea

import fractile
from benchmarks.pages import measure_missing, read_results, write_table

AGENTS, SIZES, SEEDS = ("qrdqn", "ids"), (10, 20), (0, 1, 2)
EPISODES = 4_000  # bsuite allows 10,000.


class Sea(gymnasium.Env):
    """Only `size` moves to the right in a row reach the treasure, and each of them costs a little."""

    def __init__(self, size, layout):
        self.sea = DeepSea(size, seed=layout, mapping_seed=layout)
        self.observation_space = gymnasium.spaces.Box(0, 1, (size, size), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sea.reset().observation, {}

    def step(self, action):
        step = self.sea.step(int(action))
        return step.observation, step.reward, step.last(), False, {}


def measured(agent, size, seed):
    """Each seed has its own map from actions to directions. Only the treasure makes a return positive."""

    def make():
        return Sea(size, 42 + seed)

    quiet = {"eval_episodes": 0, "forecast_steps": 0, "progress": False}
    run = fractile.train(make, agent, steps=size * EPISODES, seed=seed, **quiet)
    rows = [row for row in run.metrics if "train/return" in row]
    found = next((row["step"] // size for row in rows if row["train/return"] > 0.1), None)
    return {"score": round(fractile.evaluate(run.policy, make, 1).mean, 3), "episodes": found}


def table_row(agent, size, results):
    own = sorted((row for row in results if (row["agent"], row["size"]) == (agent, size)), key=lambda row: row["seed"])
    scores = ", ".join(f"{row['score']:.2f}" for row in own)
    return f"`{agent}`", size, scores, ", ".join(f"{row['episodes']:,}" if row["episodes"] else "never" for row in own)


def write_tables():
    rows = [table_row(agent, size, read_results("deep_sea")) for size in SIZES for agent in AGENTS]
    header = "Agent", "Size", "Scores", "Episodes until solved"
    write_table("parts.md", "deep-sea", header, [row for row in rows if row[2]])


if __name__ == "__main__":
    cells = [(agent, size, seed) for size, agent, seed in itertools.product(SIZES, AGENTS, SEEDS)]
    measure_missing("deep_sea", ("agent", "size", "seed"), cells, measured)
    write_tables()
