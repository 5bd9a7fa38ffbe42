"""The agents on two MinAtar games, KSMe among distractors, and QR-DQN's policies in the original games.

    python -m benchmarks.learning.agents [AGENT...] [--games GAME...] [--seeds N]

It needs `pip install -r benchmarks/tasks/originals.txt`. It skips the runs that it has results for.
Start it once for each core, under `taskset`.
"""

import argparse
import itertools
import statistics
from functools import partial

from scipy import stats

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.distractors import Distracted
from benchmarks.tasks.original_minatar import OriginalGame
from fractile.config.presets.agents import FOR_DISCRETE_ACTIONS
from fractile.envs.minatar import MinAtar

GAMES, SEEDS, STEPS, EPISODES = ("Asterix", "SpaceInvaders"), (0, 1, 2), 1_000_000, 100
AGENTS = [name for name in FOR_DISCRETE_ACTIONS if name != "tandem"]  # It has a benchmark of its own.
DISTRACTED = "Asterix with distractors"
WITH_DISTRACTORS = ("iqn", "ksme-iqn")


def measured(agent, game, seed):
    env = Distracted(MinAtar("MinAtar/Asterix-v0")) if game == DISTRACTED else f"MinAtar/{game}-v0"
    run = fractile.train(env, agent, steps=STEPS, seed=seed, progress=False, eval_episodes=0, forecast_steps=0)
    result = {"score": round(fractile.evaluate(run.policy, env, EPISODES).mean, 2)}
    if agent == "qrdqn":
        result["original"] = round(fractile.evaluate(run.policy, partial(OriginalGame, game), EPISODES).mean, 2)
    return result


def summary(results, figure="score"):
    """The mean, the standard deviation and every seed."""
    scores = [row[figure] for row in results]
    if len(scores) < 2:
        return "".join(f"{score:.1f}" for score in scores)
    listed = ", ".join(f"{score:.1f}" for score in scores)
    return f"**{statistics.mean(scores):.1f}** ± {statistics.stdev(scores):.1f} ({listed})"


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

    def found(agent, game):
        return [row for row in results if (row["agent"], row["game"]) == (agent, game)]

    rows = [(f"`{agent}`", *(summary(found(agent, game)) for game in GAMES)) for agent in AGENTS]
    write_table("parts.md", "agents", ("Agent", *GAMES), [row for row in rows if any(row[1:])])
    rows = [
        (game, f"{STEPS:,}", summary(found("qrdqn", game)), summary(found("qrdqn", game), "original")) for game in GAMES
    ]
    write_table("scores.md", "original", ("Game", "Steps", "In pgx's port", "In the original"), rows)
    plain, *others = (found(agent, DISTRACTED) for agent in WITH_DISTRACTORS)
    rows = [(f"`{WITH_DISTRACTORS[0]}`", summary(plain), "")]
    rows += [(f"`{agent}`", summary(own), difference(own, plain)) for agent, own in zip(WITH_DISTRACTORS[1:], others)]
    write_table("parts.md", "distractors", ("Agent", DISTRACTED, "Minus `iqn`"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="*", default=AGENTS, metavar="AGENT")
    games = [*GAMES, DISTRACTED]
    parser.add_argument("--games", nargs="+", default=games, choices=games, metavar="GAME")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    only = parser.parse_args()
    cells = [*itertools.product(WITH_DISTRACTORS, [DISTRACTED], SEEDS)]
    cells += itertools.product(AGENTS, GAMES, SEEDS)
    cells = [cell for cell in cells if cell[0] in only.agents and cell[1] in only.games and cell[2] < only.seeds]
    measure_missing("agents", ("agent", "game", "seed"), sorted(cells, key=lambda cell: cell[2]), measured)
    write_tables()
