"""The tandem effect on two MinAtar games, and the remedies for it. It skips the runs that it has results for.

python -m benchmarks.learning.tandem
"""

import itertools

import numpy as np

import fractile
from benchmarks.pages import measure_missing, read_results, write_table

GAMES, SEEDS, EPISODES = ("Breakout", "Asterix"), (0, 1, 2), 100
SETTINGS = {
    "steps": 512_000,
    "envs": 32,
    "steps_per_update": 32,
    "batch_size": 32,
    "warmup_steps": 5_000,
    "replay_capacity": 32_768,
    "filters": [16],
    "hidden": [128],
    "layer_norm": False,
    "dueling": False,
    "normalize_rewards": False,
    "normalize_observations": False,
    "gamma": 0.99,
    "n_step": 1,
    "target_period_steps": 1_600,
    "learning_rate": 1e-3,
    "learning_rate_decay": 1,
    "optimizer_epsilon": 1e-4,
    "epsilon_decay_steps": 32_000,
    "epsilon_end": 0.01,
    "log_period_steps": 51_200,
    "eval_episodes": 0,
}
CONDITIONS = {
    "None (`double_q`)": {},
    "`double_q_v`": {"passive_loss": "double_q_v"},
    "`double_q_p`": {"passive_loss": "double_q_p"},
    "`double_q_pv`": {"passive_loss": "double_q_pv"},
    "20% own data": {"passive_own_share": 0.2},
    "Quantile head (`qr`)": {"passive_loss": "qr", "passive_quantiles": 32, "passive_kappa": 1},
    "CQL, weight 0.1": {"passive_cql": 0.1},
}


def measured(game, condition, seed):
    env = f"MinAtar/{game}-v0"
    run = fractile.train(env, "tandem", seed=seed, progress=False, **SETTINGS, **CONDITIONS[condition])
    scores = {name: fractile.evaluate(policy, env, EPISODES).mean for name, policy in run.policies.items()}
    late = {
        name: np.mean([row[f"tandem/{name}"] for row in run.metrics[-3:]])
        for name in ("disagreement", "overestimation")
    }
    return {name: round(float(value), 3) for name, value in (scores | late).items()}


def table_row(condition, results):
    results = sorted((row for row in results if row["condition"] == condition), key=lambda row: row["seed"])
    means = {
        name: np.mean([row[name] for row in results])
        for name in ("active", "passive", "disagreement", "overestimation")
    }
    scores = [
        f"{means[name]:.1f} ({', '.join(f'{row[name]:.1f}' for row in results)})" for name in ("active", "passive")
    ]
    share = f"**{means['passive'] / means['active']:.0%}**"
    return condition, *scores, share, f"{means['disagreement']:.0%}", f"{means['overestimation']:+.2f}"


if __name__ == "__main__":
    measure_missing("tandem", ("game", "condition", "seed"), itertools.product(GAMES, CONDITIONS, SEEDS), measured)
    header = "Remedy", "Active", "Passive", "Passive / active", "Disagreement", "Overestimation"
    for game in GAMES:
        results = [row for row in read_results("tandem") if row["game"] == game]
        write_table("tandem.md", game, header, [table_row(condition, results) for condition in CONDITIONS])
