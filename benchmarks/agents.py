"""Every preset on two MinAtar games, with equal steps, and what each part adds.

    python benchmarks/agents.py

It skips the runs that it has results for. Start it once for each core, under `taskset`.
"""

import itertools
import statistics

from pages import late_training_return, measure_missing, read_results, use_compilation_cache, write_table
from scipy import stats

import fractile
from fractile.presets.agents import PRESETS

GAMES, SEEDS, STEPS, EPISODES = ("Asterix", "SpaceInvaders"), (0, 1, 2), 1_000_000, 100
CONTRASTS = (
    ("qrdqn", "dqn"),
    ("iqn", "qrdqn"),
    ("fqf", "iqn"),
    ("fqf", "qrdqn"),
    ("m-iqn", "iqn"),
    ("ksme-iqn", "iqn"),
    ("ksme-m-iqn", "m-iqn"),
    ("ids", "qrdqn"),
)
# Training returns after 10 million steps, model-read from the figures of Obando-Ceron and Castro (2021).
PUBLISHED = {
    "Asterix": {"dqn": 28, "qrdqn": 44, "iqn": 34, "m-iqn": 32},
    "SpaceInvaders": {"dqn": 34, "qrdqn": 48, "iqn": 44, "m-iqn": 43},
}


def measured(agent, game, seed):
    env = f"MinAtar/{game}-v0"
    run = fractile.train(env, agent, steps=STEPS, seed=seed, eval_episodes=0, progress=False)
    score, training = fractile.evaluate(run.policy, env, EPISODES).mean, late_training_return(run.metrics)
    return {"score": round(score, 2), "training": round(training, 2)}


def agent_row(agent, game, results):
    scores = [row["score"] for row in results]
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    return (
        f"`{agent}`",
        f"**{statistics.mean(scores):.1f}** ± {(high - low) / 2:.1f} ({', '.join(f'{score:.1f}' for score in scores)})",
        f"{statistics.mean(row['training'] for row in results):.1f}",
        PUBLISHED[game].get(agent, ""),
    )


def difference(first, second):
    """With Welch's 95% interval, in bold where that leaves out 0."""
    scores = [[row["score"] for row in results] for results in (first, second)]
    low, high = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    text = f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}"
    return f"**{text}**" if low > 0 or high < 0 else text


def write_tables():
    results, found = sorted(read_results("agents"), key=lambda row: row["seed"]), {}
    for cell in itertools.product(PRESETS, GAMES):
        if len(own := [row for row in results if (row["agent"], row["game"]) == cell]) == len(SEEDS):
            found[cell] = own
    header = "Agent", "Score", "Training return", "Published"
    for game in GAMES:
        rows = [agent_row(agent, game, found[agent, game]) for agent in PRESETS if (agent, game) in found]
        write_table("results.md", f"agents-{game}", header, rows)
    rows = [
        (f"`{first}` minus `{second}`", *(difference(found[first, game], found[second, game]) for game in GAMES))
        for first, second in CONTRASTS
        if found.keys() >= set(itertools.product((first, second), GAMES))
    ]
    write_table("results.md", "contrasts", ("Difference in score", *GAMES), rows)


if __name__ == "__main__":
    use_compilation_cache()
    measure_missing("agents", ("agent", "game", "seed"), itertools.product(PRESETS, GAMES, SEEDS), measured)
    write_tables()
