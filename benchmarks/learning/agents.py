"""Every preset on three MinAtar games, KSMe among distractors, and QR-DQN's policies in the original games.

    python -m benchmarks.learning.agents [AGENT...] [--games GAME...] [--seeds N]

It needs `pip install -r benchmarks/tasks/originals.txt`. It skips the runs that it has results for.
Start it once for each core, under `taskset`.
"""

import argparse
import itertools
import statistics
import time
from functools import partial

from scipy import stats

import fractile
from benchmarks.pages import (
    late_training_return,
    measure_missing,
    outdated_mark,
    read_results,
    write_table,
)
from benchmarks.tasks.distractors import Distracted
from benchmarks.tasks.original_minatar import OriginalGame
from fractile.config.presets.agents import FOR_DISCRETE_ACTIONS
from fractile.envs.minatar import MinAtar

GAMES, SEEDS, EPISODES = ("Asterix", "SpaceInvaders", "Breakout"), (0, 1, 2), 100
DISTRACTED = "Asterix with distractors"
WITH_DISTRACTORS = ("iqn", "ksme-iqn")
STEPS = {
    DISTRACTED: 1_000_000,
    "Asterix": 1_000_000,
    "SpaceInvaders": 1_000_000,
    "Breakout": 500_000,
    "Freeway": 500_000,
    "Seaquest": 1_000_000,
}


def measured(agent, game, seed):
    env = Distracted(MinAtar("MinAtar/Asterix-v0")) if game == DISTRACTED else f"MinAtar/{game}-v0"
    began = time.perf_counter()
    run = fractile.train(env, agent, steps=STEPS[game], seed=seed, progress=False, eval_episodes=0, forecast_steps=0)
    seconds = round(time.perf_counter() - began)
    score, training = fractile.evaluate(run.policy, env, EPISODES).mean, late_training_return(run.metrics)
    result = {"score": round(score, 2), "training": round(training, 2), "seconds": seconds}
    if agent == "qrdqn":
        result["original"] = round(fractile.evaluate(run.policy, partial(OriginalGame, game), EPISODES).mean, 2)
    return result


def summary(results, figure="score"):
    """The mean, the standard deviation and every seed."""
    scores = [row[figure] for row in results]
    if len(scores) < 2:
        return "".join(f"{score:.1f}" for score in scores) + outdated_mark(results)
    listed = ", ".join(f"{score:.1f}" for score in scores)
    return f"**{statistics.mean(scores):.1f}** ± {statistics.stdev(scores):.1f} ({listed}){outdated_mark(results)}"


def seconds_for_a_million_steps(results):
    timed = [row["seconds"] * 1e6 / STEPS[row["game"]] for row in results if "seconds" in row]
    return f"{statistics.median(timed):.0f}" if timed else ""


def difference(first, second):
    """With Welch's 95% interval, in bold where that leaves out 0."""
    scores = [[row["score"] for row in results] for results in (first, second)]
    if min(map(len, scores)) < 2:
        return ""
    low, high = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    text = f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}"
    return f"**{text}**" if low > 0 or high < 0 else text


def write_tables():
    results = sorted(read_results("agents"), key=lambda row: row["seed"])

    def found(agent, *games):
        return [row for row in results if row["agent"] == agent and row["game"] in games]

    rows = [
        (
            f"`{agent}`",
            *(summary(found(agent, game)) for game in GAMES),
            seconds_for_a_million_steps(found(agent, *GAMES)),
        )
        for agent in FOR_DISCRETE_ACTIONS
    ]
    write_table("results.md", "agents", ("Agent", *GAMES, "Seconds"), rows)
    rows = [
        (game, f"{steps:,}", summary(found("qrdqn", game)), summary(found("qrdqn", game), "original"))
        for game, steps in STEPS.items()
        if found("qrdqn", game)
    ]
    write_table("results.md", "original", ("Game", "Steps", "In pgx's port", "In the original"), rows)
    plain, *others = (found(agent, DISTRACTED) for agent in WITH_DISTRACTORS)
    rows = [(f"`{WITH_DISTRACTORS[0]}`", summary(plain), "")]
    rows += [(f"`{agent}`", summary(own), difference(own, plain)) for agent, own in zip(WITH_DISTRACTORS[1:], others)]
    write_table("results.md", "distractors", ("Agent", DISTRACTED, "Minus `iqn`"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="*", default=FOR_DISCRETE_ACTIONS, metavar="AGENT")
    parser.add_argument("--games", nargs="+", default=list(STEPS), choices=list(STEPS), metavar="GAME")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    only = parser.parse_args()
    cells = [*itertools.product(WITH_DISTRACTORS, [DISTRACTED], SEEDS)]
    cells += itertools.product(FOR_DISCRETE_ACTIONS, GAMES, SEEDS)
    cells += itertools.product(["qrdqn"], ("Freeway", "Seaquest"), SEEDS)
    cells = [cell for cell in cells if cell[0] in only.agents and cell[1] in only.games and cell[2] < only.seeds]
    measure_missing("agents", ("agent", "game", "seed"), sorted(cells, key=lambda cell: cell[2]), measured)
    write_tables()
