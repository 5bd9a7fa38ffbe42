"""How near each head comes, at its defaults, to return distributions that are known.

    python -m benchmarks.learning.calibration

It skips the runs that it has results for. Start it once for each core, under `taskset`.
"""

import itertools
import warnings

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.lotteries import CONTINUOUS, GAMES, Lotteries, calibration

STEPS = 100_000
UNITS = (0.001, 1, 1_000)  # Of the rewards, for seeds 0, 1 and 2.
# A row's name, its agent, whether places are seen as vectors, and its own settings.
ROWS = {
    "`qrdqn`": ("qrdqn", False, {}),
    "`iqn`": ("iqn", False, {}),
    "`fqf`": ("fqf", False, {}),
    "`c51`": ("c51", False, {}),
    "`qrdqn`, on vectors": ("qrdqn", True, {}),
    "`qrdqn --kappa 1`": ("qrdqn", False, {"kappa": 1}),
}


def measured(row, seed):
    agent, vector, settings = ROWS[row]
    env = Lotteries(UNITS[seed], vector)
    run = fractile.train(
        env, agent, steps=STEPS, seed=seed, eval_episodes=0, forecast_steps=0, progress=False, **settings
    )
    with warnings.catch_warnings(action="ignore"):  # The error is measured beyond the outermost atoms too.
        figures = calibration(run.policy, env)
    return {game: {name: round(value, 4) for name, value in own.items()} for game, own in figures.items()}


def write_tables():
    results = sorted(read_results("calibration"), key=lambda row: (list(ROWS).index(row["row"]), row["seed"]))

    def cell(row, game, figure):
        return f"{100 * row[game][figure]:.1f}"

    for figure, games in (("error", GAMES), ("held", CONTINUOUS)):
        rows = [
            (row["row"], f"{UNITS[row['seed']]:,}", *(cell(row, game, figure) for game in games)) for row in results
        ]
        write_table("forecasts.md", figure, ("Agent", "Rewards times", *games), rows)


if __name__ == "__main__":
    measure_missing("calibration", ("row", "seed"), itertools.product(ROWS, range(len(UNITS))), measured)
    write_tables()
