"""How near each head comes to return distributions that are known exactly. Makes the tables in docs/calibration.md.

python benchmarks/calibration.py             # the tables, from benchmarks/results/calibration.json
python benchmarks/calibration.py --measure   # first makes the trainings that the file lacks
"""

import argparse
import itertools
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

import fractile

RESULTS = Path(__file__).parent / "results" / "calibration.json"
PAGE = Path(__file__).parents[1] / "docs" / "calibration.md"
SEEDS = (0, 1, 2)
GAMMA, TOSSES, CHANCE, PEAK_SHARE = 0.9, 4, 0.3, 0.3
LEVELS = (np.arange(1_000) + 0.5) / 1_000

# A row's name, its agent, what the rewards are multiplied by, and its own settings.
_IQN = {"quantiles": 16, "target_quantiles": 16, "acting_quantiles": 1}
_FQF = {"fraction_learning_rate": 1e-4, "fraction_entropy": 0.01}
ROWS = {
    "QR-DQN, `kappa = 0`": ("qrdqn", 1, {"kappa": 0}),
    "IQN, `kappa = 0`": ("iqn", 1, {"kappa": 0, **_IQN}),
    "FQF, `kappa = 0`": ("fqf", 1, {"kappa": 0, **_FQF}),
    "QR-DQN, `kappa = 1`": ("qrdqn", 1, {"kappa": 1}),
    "IQN, `kappa = 1`": ("iqn", 1, {"kappa": 1, **_IQN}),
    "FQF, `kappa = 1`": ("fqf", 1, {"kappa": 1, **_FQF}),
    "QR-DQN, `kappa = 1`, rewards times 20": ("qrdqn", 20, {"kappa": 1}),
    "C51": ("c51", 1, {"quantiles": 51, "value_min": -3, "value_max": 7}),
    "DQN": ("dqn", 1, {"scalar_loss": "squared"}),
}
SETTINGS = {
    "steps": 260_000,
    "envs": 64,
    "steps_per_update": 64,
    "warmup_steps": 4_000,
    "replay_capacity": 600_000,
    "hidden": [32, 32],
    "layer_norm": True,
    "dueling": False,
    "double": False,
    "munchausen": False,
    "prioritized": False,
    "normalize_rewards": False,
    "quantiles": 32,
    "cosines": 32,
    "shared_levels": False,
    "gamma": GAMMA,
    "n_step": 1,
    "target_period_steps": 640,
    "batch_size": 64,
    "learning_rate": 5e-3,
    "learning_rate_decay": 0.01,
    "learning_rate_decay_steps": 256_000,
    "optimizer_epsilon": 1e-8,
    "max_gradient_norm": 0,
    "epsilon_end": 1,
    "log_period_steps": 0,
    "eval_episodes": 0,
}


def skewed(level, xp=np):
    """The quantile function of the exponential distribution."""
    return -xp.log1p(-level)


def two_peaked(level, xp=np):
    """The quantile function of a mixture: U(-1.25, -0.75) three times in ten, and otherwise U(0.75, 1.25)."""
    return xp.where(
        level < PEAK_SHARE, -1.25 + level / PEAK_SHARE / 2, 0.75 + (level - PEAK_SHARE) / (1 - PEAK_SHARE) / 2
    )


def four_steps(level):
    """The quantile function of the discounted sum of four tosses, which each pay 1 three times in ten."""
    tosses = np.array(list(itertools.product((0, 1), repeat=TOSSES)))
    returns, chances = tosses @ GAMMA ** np.arange(TOSSES), np.where(tosses, CHANCE, 1 - CHANCE).prod(axis=1)
    order = np.argsort(returns)
    return returns[order][np.searchsorted(np.cumsum(chances[order]), level)]


TRUTHS = {"Skewed": skewed(LEVELS), "Two peaks": two_peaked(LEVELS), "Four steps": four_steps(LEVELS)}


class Lotteries:
    """Each distribution is the return from one start state. The two actions are alike."""

    observation_space, action_space = Discrete(2 + TOSSES), Discrete(2)

    def __init__(self, unit):
        self.unit = unit

    def reset(self, key):
        place = jax.random.randint(key, (), 0, len(TRUTHS))
        return place, fractile.TimeStep(place)

    def step(self, place, action, key):
        luck = jax.random.uniform(key)
        reward = jnp.select([place == 0, place == 1], [skewed(luck, jnp), two_peaked(luck, jnp)], luck < CHANCE)
        ended = (place < 2) | (place == 1 + TOSSES)
        place = jnp.where(ended, place, place + 1)
        return place, fractile.TimeStep(place, self.unit * reward, ended)


def asked_of_the_network(policy, starts):
    """FQF's own quantile function at every level, which is what `policy.quantiles` might have used."""
    function = policy._architecture.bind(policy._params).head.function
    values = jax.jit(lambda features: function(features, jnp.asarray(LEVELS)[None]))(policy.features(starts))
    return np.sort(values)


def measured(row, seed):
    """Each figure is a list over the distributions, and the mean over the two actions."""
    agent, unit, own = ROWS[row]
    policy = fractile.train(Lotteries(unit), agent, seed=seed, progress=False, **SETTINGS | own).policy
    starts, truths = np.arange(len(TRUTHS)), np.array(list(TRUTHS.values()))[:, None, :]

    def wasserstein(quantiles):
        return np.abs(quantiles / unit - truths).mean(axis=-1)

    figures = {
        "error": wasserstein(policy.quantiles(starts, LEVELS)),
        "spread": np.sqrt(policy.variance(starts)) / unit / truths.std(axis=-1),
    }
    if agent == "fqf":
        figures["network_error"] = wasserstein(asked_of_the_network(policy, starts))
    return {name: [round(float(value), 4) for value in values.mean(axis=1)] for name, values in figures.items()}


def summary(runs, figure, digits):
    values = np.array([run[figure] for run in runs.values()])
    return [f"{column.mean():.{digits}f} ± {column.std(ddof=1):.{digits}f}" for column in values.T]


def table(corner, rows):
    lines = [(corner, *TRUTHS), ["---"] * (1 + len(TRUTHS)), *((name, *cells) for name, cells in rows.items())]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables(results):
    single = {"The best single value": [f"{np.abs(truth - np.median(truth)).mean():.3f}" for truth in TRUTHS.values()]}
    readings = {"interpolated": "error", "from the network": "network_error"}
    return {
        "error": table("Head", {row: summary(results[row], "error", 3) for row in ROWS} | single),
        "spread": table("Head", {row: summary(results[row], "spread", 2) for row in ROWS if ROWS[row][0] != "dqn"}),
        "reading": table(
            "Reading",
            {
                f"{row}, {way}": summary(results[row], figure, 3)
                for row in ROWS
                if ROWS[row][0] == "fqf"
                for way, figure in readings.items()
            },
        ),
    }


def with_tables(page, results):
    for name, text in tables(results).items():
        page = re.sub(f"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{text}\g<2>", page, count=1, flags=re.DOTALL)
    return page


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", action="store_true", help="make the trainings that the result file lacks")
    results = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    missing = [(row, seed) for row in ROWS for seed in SEEDS if str(seed) not in results.get(row, {})]
    if not parser.parse_args().measure and missing:
        parser.error(f"{RESULTS.name} lacks {len(missing)} trainings. Add --measure.")
    for row, seed in missing:
        results.setdefault(row, {})[str(seed)] = figures = measured(row, seed)
        print(row, seed, figures, flush=True)
        lines = (f"  {json.dumps(name)}: {json.dumps(runs)}" for name, runs in results.items())
        RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), results), "utf-8")


if __name__ == "__main__":
    main()
